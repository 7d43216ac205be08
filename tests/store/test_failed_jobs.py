"""Keeping, listing, replaying and forgetting the jobs that were given up."""

from datetime import datetime, timezone
from itertools import pairwise
from math import inf

import pytest

from tests.support.world import EPOCH, Worker, make_plan
from throttle import AnyOf, InvalidRule, LeakyBucket, TokenBucket, Unique, UnknownRule
from throttle.cli.checks import dropped_failed_jobs
from throttle.client.failed import FailedJobs, Filters, dropped
from throttle.store.admin import integrity
from throttle.store.poll import Pause
from throttle.store.wire.failures import Failure, Keeping

DOWN = "ConnectionError: refused"
DAY = 86400


def reject(world, task="send", copies=1, reason="rejected", **arguments):
    jobs = world.send_each(task, [{"duration": inf, **arguments}] * copies)
    for job in jobs:
        while not job.starts:
            world.run(0.1)
        world.finish(job, "failed", failure=Failure(reason, "Reject: no"))
        job.duration = 0
    return jobs


def ids(jobs):
    return [getattr(job, "task_id", None) or job.id for job in jobs]


def keep(world, **caps):
    """Deploy other settings."""
    world.worker.session.keeping = Keeping(**caps)
    world.declare(world.worker, world._manifest(world.worker))


def failed_keys(world):
    return [key for key in world.stored_keys() if key.startswith(("failed", "message"))]


@pytest.fixture
def world(make_world):
    world = make_world(Worker())
    world.task("send", LeakyBucket("1000/s", key="user", name="host"))
    world.task("other", "1000/s")
    return world


def test_a_dead_hosts_events_are_listed_and_replayed_in_order_within_the_limit(world):
    world.task("send", LeakyBucket("2/s", key="user", name="host"))
    jobs = world.send_each("send", [{"user": "down", "duration": inf}] * 50)
    bystander = reject(world, user="up")
    for job in jobs:
        while not job.discard:
            world.finish(job, "deferred", Pause(1, max_deliveries=2, cause=DOWN))
            world.run(2)
        job.duration = 0
    listed = world.throttler.failed("send", key="down")
    assert ids(listed) == ids(jobs)[::-1]
    assert {(x.reason, x.deliveries, x.queue, x.keys["host"]) for x in listed} == {
        ("exhausted", 3, "q", "down")
    }
    assert all(x.error.startswith("TooManyDeliveries") and DOWN in x.error for x in listed)
    assert world.status("host").failed == 51

    assert world.control("replay", "send", key="down") == 50
    assert world.status("host").held == 50
    assert world.run(60) == jobs
    starts = [job.starts[-1] for job in jobs]
    assert min(b - a for a, b in pairwise(starts)) >= 0.5
    assert ids(world.throttler.failed()) == ids(bystander)
    assert world.throttler.changes()[0].detail == "replayed 50 jobs"
    assert world.throttler.forget() == 1
    assert (world.faults(), world.leftovers(), failed_keys(world)) == ([], [], [])


def test_a_replay_goes_behind_those_that_wait_and_is_neither_refused_nor_merged(world):
    world.task("send", LeakyBucket("1/s", max_waiting=2), unique=Unique("user"))
    failed = [*reject(world, user=1), *reject(world, user=1)]
    waiting = world.send_each("send", [{"user": 1}, {"user": 2}])
    assert world.control("replay") == 2
    assert world.run(10) == [*waiting, *failed]


def test_a_replay_is_not_skipped_as_a_singleton_and_chooses_from_its_pool_again(world):
    world.task("send", LeakyBucket("1/s", key=AnyOf("us", "eu")), unique=Unique(until="finished"))
    [failed] = reject(world)
    world.send("send", duration=2)
    assert world.control("replay") == 1
    assert (world.run(5), world.faults()) == ([failed], [])


def test_a_replay_is_not_dropped_as_the_oldest(world):
    world.task("send", LeakyBucket("1/10s", max_waiting=1, overflow="drop-oldest"))
    [failed] = reject(world)
    assert world.control("replay") == 1
    world.run(1)
    [late] = world.send_each("send", [{}])
    assert (world.run(30), late.discard.reason) == ([failed], "refused")


def test_a_replay_starts_its_deliveries_again_and_has_no_expiry(world):
    job = world.send("send", duration=inf, expires=100)
    for _ in range(2):
        job.discard, before = None, len(job.starts)
        while not job.discard:
            world.finish(job, "deferred", Pause(1, max_deliveries=2))
            world.run(2)
        assert world.throttler.failed()[0].deliveries == 3
        world.run(200)
        assert world.control("replay") == 1
        world.run(1)
        assert len(job.starts) == before + 3


def test_a_replay_is_placed_by_todays_code(world):
    world.task("send", TokenBucket("10/s", burst=10, cost="cost"))
    job = world.send("send", cost=50, user="ann")
    assert "InvalidJob: A cost of 50 can never pass" in world.throttler.failed()[0].error
    assert world.control("replay", reason="invalid") == 1  # It is not mended yet.
    world.run(1)
    assert (job.starts, len(world.throttler.failed())) == ([], 1)
    world.task("send", LeakyBucket("1/s", key="user", name="users"))
    world.control("pause", "users", key="ann")
    assert world.control("replay", reason="invalid") == 1
    world.run(5)
    assert world.throttler.jobs("users", key="ann")[0].task_id == job.id
    world.control("resume", "users", key="ann")
    assert world.run(1) == [job]


def test_a_lost_job_is_replayed_only_when_asked_for(world):
    dying = world.add(Worker(lease=6))
    world.worker.slots = 0
    jobs = world.send_each("send", [{"duration": inf, "user": n} for n in range(2)], via=dying)
    dying.report.started = {job.token: True for job in jobs}
    world.poll(dying)
    dying.dies_at, world.worker.slots = world.now, 10
    for _ in range(20):
        world.run(1)
        world.poll(world.worker)
    assert [each.reason for each in world.throttler.failed()] == ["lost"] * 2
    assert world.control("replay") == world.control("replay", "send", key=0) == 0
    assert world.control("replay", task_ids=[jobs[1].id]) == 1
    assert world.control("replay", reason="lost") == 1
    assert set(world.run(1)) == set(jobs)


def test_two_replays_at_once_and_one_that_dies_run_each_job_once(world):
    jobs = reject(world, copies=100)
    connection = world.throttler._connection
    first, second = (
        FailedJobs(connection.app, connection.directory(), Filters(), True).take(True)
        for _ in range(2)
    )
    taken = next(first) + next(second) + next(second)  # Both then die.
    assert 0 < taken < 100
    assert world.control("replay") == 100 - taken
    assert world.run(5) == jobs
    assert world.throttler.failed() == []


def test_filters_and_pages(world):
    old = reject(world, user="a", copies=3)
    world.run(3600)
    new, other = reject(world, user="b", reason="lost"), reject(world, "other")
    failed = world.throttler.failed
    assert ids(failed()) == ids([*old, *new, *other])[::-1]
    assert ids(failed("other")) == ids(other)
    assert ids(failed(key="b")) == ids(failed(reason=" Lost")) == ids(new)
    assert failed("host", key="a", reason="lost") == []
    moment = datetime.fromtimestamp(EPOCH + 1800, timezone.utc)
    for since in "30min", 1800, moment, moment.isoformat(), f"{moment:%FT%H:%MZ}", EPOCH + 1800:
        assert ids(failed("send", since=since)) == ids(new)
    first = failed(limit=2)
    assert failed(after=first[-1]) == failed(after=first[-1].failed_at) == failed()[2:]
    assert world.throttler.forget(task_ids=[]) == world.throttler.forget("other", since=0) - 1
    assert world.throttler.forget("other", task_ids=ids(old)) == 0
    assert world.throttler.forget(task_ids=old[0].id) == 1


@pytest.mark.parametrize(
    "bad", [{"since": "soon"}, {"reason": "gone"}, {"reason": []}, {"after": 3}, {"limit": 5000}]
)
def test_bad_filters_are_named(world, bad):
    with pytest.raises(InvalidRule, match=f"^{next(iter(bad))}="):
        world.throttler.failed(**bad)
    with pytest.raises(UnknownRule):
        world.throttler.forget("sned")


def test_a_key_is_that_of_the_named_rule_even_after_a_renaming(world):
    def deploy(name):
        rules = LeakyBucket("99/s", key="user", name=name), LeakyBucket("99/s", key="bot", name="b")
        world.task("send", *rules)

    deploy("a")
    by_user, by_bot = reject(world, user=5, bot=0), reject(world, user=0, bot=5)
    assert ids(world.throttler.failed("a", key=5)) == ids(by_user)
    deploy("renamed")
    assert ids(world.throttler.failed("b", key=5)) == ids(by_bot)
    assert world.status("renamed").failed == 2
    assert by_user[0].id in ids(world.throttler.failed("renamed", key=5))


def test_hidden_keys_stay_hidden_after_their_rule_has_gone(world):
    world.task("send", LeakyBucket("99/s", key="user", name="secrets", show_keys=False))
    job, _ = *reject(world, user="s3cret"), reject(world, user="another")
    digest = world.throttler.failed("secrets", key="s3cret")[0].keys["secrets"]
    assert digest.startswith("hidden:")
    world.task("send", "5/s")
    assert "s3cret" not in repr(world.throttler.failed())
    assert ids(world.throttler.failed(key=digest)) == [job.id]
    assert world.control("replay", key="s3cret") == 1
    assert "s3cret" not in repr(world.throttler.changes())


def test_the_jobs_of_a_task_that_the_code_has_lost_can_be_named(world):
    reject(world, "other")
    world.declare(world.worker, world._manifest(Worker(plans={"x": make_plan("x", "1/s")})))
    world.run(2 * DAY)
    world.poll(world.worker)
    assert world.throttler.forget("other") == 1


@pytest.mark.parametrize("caps", [{"most": 20}, {"most_bytes": 12_000}])
def test_a_flood_costs_only_its_own_oldest_jobs(world, caps):
    keep(world, **caps)
    few, flood = reject(world, "other", 3), reject(world, copies=40)
    left = world.throttler.failed("send")
    assert 10 < len(left) <= 20
    assert ids(left) == ids(flood)[::-1][: len(left)]
    assert ids(world.throttler.failed("other")) == ids(few)[::-1]
    [finding] = dropped_failed_jobs(dropped(world.throttler._connection.directory()))
    assert finding.message.startswith(f"{40 - len(left)} failed jobs of send had to be dropped")


def test_they_take_at_most_a_tenth_of_maxmemory(world):
    make = world._make

    def padded(*args, **kwargs):
        job, new = make(*args, **kwargs)
        new.message += b" " * 2**20
        return job, new

    world._make = padded
    world.store.client.config_set("maxmemory", 55 * 2**20)
    try:
        jobs = [job for _ in range(8) for job in reject(world)]
    finally:
        world.store.client.config_set("maxmemory", 0)
    assert ids(world.throttler.failed()) == ids(jobs)[:2:-1]
    assert integrity.repair(world.store) == 0
    assert world.control("replay") == 5
    assert world.run(1) == jobs[3:]
    assert failed_keys(world) == ["failed_dropped"]


def test_polls_delete_the_old_ones_and_follow_new_settings(world):
    reject(world, copies=40)
    world.run(10 * DAY)
    young = reject(world, "other")
    world.run(5 * DAY)
    assert ids(world.throttler.failed()) == ids(young)
    keep(world, ttl=DAY)
    assert failed_keys(world) == []


@pytest.mark.parametrize(
    ("which", "kept"), [("none", []), ("given-up", ["rejected"]), ("all", ["failed", "rejected"])]
)
def test_the_setting_says_which_are_kept(world, which, kept):
    keep(world, which=which)
    reject(world)
    reject(world, reason="failed")
    assert [each.reason for each in world.throttler.failed()] == kept


@pytest.mark.parametrize("key", ["index", "counts", "sizes", "oldest", "totals"])
def test_an_index_that_is_lost_or_garbled_is_rebuilt(world, key):
    jobs, name = reject(world, copies=3), f"{world.store.prefix}failed_{key}"
    before = world.throttler.failed()
    world.store.client.delete(name)
    assert world.throttler.failed() == before
    world.store.client.set(name, "garbage")
    assert world.throttler.failed() == before
    assert world.control("replay") == 3
    assert world.run(1) == jobs


def test_an_unreadable_record_costs_only_itself(world):
    jobs, name = reject(world, copies=3), f"{world.store.prefix}failed"
    world.store.client.hset(name, min(world.store.client.hkeys(name)), "garbage")
    assert ids(world.throttler.failed()) == ids(jobs)[:0:-1]
    keep(world, most=1)
    assert ids(world.throttler.failed()) == ids(jobs)[-1:]

"""What an operator sees and changes."""

from math import inf

import pytest

from tests.support.world import Worker
from throttle import Concurrency, FixedWindow, InvalidRule, LeakyBucket, TokenBucket, UnknownRule
from throttle.store.admin.controls import revoke


@pytest.fixture
def world(world):
    rule = LeakyBucket("1/s", key="user", name="api", margin=0)
    world.task("send", rule)
    world.task("other", rule)
    return world


def users(jobs):
    return {(job.task, job.arguments["user"]) for job in jobs}


@pytest.mark.parametrize(
    ("target", "key", "stopped"),
    [
        ("api", {}, {("send", 1), ("send", 2), ("other", 1)}),
        ("api", {"key": "1"}, {("send", 1), ("other", 1)}),
        ("send", {}, {("send", 1), ("send", 2)}),
        ("send", {"key": 1}, {("send", 1)}),
    ],
)
def test_pause_and_purge_hit_their_target_only(world, target, key, stopped):
    everyone = {("send", 1), ("send", 2), ("other", 1)}
    for task, user in everyone:
        world.send(task, 100, user=user)
    world.control("pause", target, **key)
    assert users(world.run(5)) == everyone - stopped
    world.control("resume", target, **key)
    assert users(world.run(5)) == everyone
    assert (
        users(map(world.jobs.get, (j.task_id for j in world.throttler.jobs(target, **key))))
        == stopped
    )
    count = world.control("purge", target, **key)
    assert users(world.run(500)) == everyone - stopped
    revoked = [job for job in world.jobs.values() if job.discard]
    assert (len(revoked), users(revoked)) == (count, stopped)
    assert world.leftovers() == []


def test_a_pause_ends_by_itself(world):
    world.control("pause", "api", key=None, duration="10 min")
    job = world.send("send", user=None)
    [pause] = world.status("api").pauses
    assert (pause.all_keys, pause.key, pause.remaining) == (False, None, 600)
    world.run(700)
    assert (job.starts, world.leftovers()) == ([600], [])


def test_a_keys_override_beats_the_rules_and_both_end(world):
    world.send_each("send", [{"user": 1}, {"user": 2}] * 200)
    world.control("override", "api", "5/s", duration=4)
    world.control("override", "send", "10/s", key=2)
    assert [len(world.run(4 - 1e-3)), len(world.run(4))] == [19 + 39, 4 + 40]
    world.control("clear_override", "api", keys=True)
    world.run(1)
    assert len(world.run(4)) == 8


def test_an_override_may_change_a_windows_period(world):
    world.task("daily", FixedWindow("5/day", margin=0))
    world.send("daily", 20)
    world.control("override", "daily", "2/min")
    world.run(130)
    assert world.times() == [0] * 5 + [60, 60, 120, 120]


@pytest.mark.parametrize("ending", ["cleared", "expired"])
def test_a_job_too_costly_for_an_override_waits_aside(world, ending):
    world.task("ask", TokenBucket("10/s", burst=100, cost="cost"))
    world.control("override", "ask", "10/s", burst=10, duration=50)
    large, small = world.send_each("ask", [{"cost": 50}, {"cost": 1}])
    world.run(10)
    assert (large.starts, large.discard, small.starts) == ([], None, [0])
    assert world.throttler.explain(large.id).reason == "too costly"
    if ending == "cleared":
        world.control("clear_override", "ask")
    world.run(100)
    assert large.starts == [10 if ending == "cleared" else 50]


def test_expiry_and_cancel_end_a_job_wherever_it_stands(world):
    jobs = world.send_each("send", [{}, {}, {"expires": 0.5}, {}, {"eta": 9}, {"expires": 100}])
    assert [world.control("cancel", jobs[n].id) for n in (0, 3, 3, 4)] == [False, True, False, True]
    world.run(20)
    assert [job.starts for job in jobs] == [[0], [1], [], [], [], [2]]
    assert (jobs[2].discard.reason, jobs[2].ended_at) == ("expired", 0.5)
    assert world.leftovers() == []


def test_revoking_finds_every_job_with_an_id_or_a_tag(world):
    world.send("send")
    world.send("send", 120, task_id="same")
    world.send("send", 3, tags=["a", "b"])
    kept = world.send("send", tags=["c"])
    assert len(list(revoke(world.store, ["same"], ["b"]))) == 123
    world.wake()
    assert (world.run(5), world.leftovers()) == ([kept], [])


def test_status_counts(world):
    world.send("send", 30, user="busy", duration=2.5)
    world.send("other", 3, user=("a", None))
    world.run(10.5)
    status = world.status("api")
    assert (status.held, status.running, status.paused) == (19, 2, False)
    assert (status.kind, status.limit, status.tasks) == ("LeakyBucket", "1/s", ["other", "send"])
    assert (status.rate_in, status.rate_out, status.oldest_wait) == (3.3, 1.1, 10.5)
    assert status.time_to_drain == pytest.approx(18.5)
    assert [(each.key, each.held) for each in status.busiest_keys] == [("busy", 19)]
    assert {k: v for k, v in status.totals.items() if v} == {
        "arrived": 33,
        "started": 12,
        "succeeded": 12,
    }
    assert (status.waits["0.01"], status.waits["1"], status.waits["+Inf"]) == (2, 4, 12)


def test_a_tasks_status_counts_its_own_held_jobs(world):
    world.control("pause", "api")
    world.send("send", 2)
    world.send("other", 3)
    assert [world.status(target).held for target in ("send", "other", "api")] == [2, 3, 5]


def test_explain_names_the_rule_that_binds(world):
    world.task(
        "both",
        LeakyBucket("100/s", name="fast"),
        LeakyBucket("1/min", key="user", name="slow", margin=0),
    )
    jobs = world.send_each("both", [{"user": 7}] * 5)
    found = world.throttler.explain(jobs[3].id)
    assert (found.reason, found.rule, found.key, found.place) == ("limit", "slow", "7", 3)
    assert found.starts_in == pytest.approx(180)
    assert world.throttler.explain(jobs[0].id) is None
    world.control("pause", "fast")
    found = world.throttler.explain(jobs[3].id)
    assert (found.reason, found.rule, found.starts_in) == ("paused", "fast", None)
    assert world.throttler.explain(world.send("send", eta=50).id).reason == "countdown"


def test_a_queue_needs_a_worker_only_for_a_job_that_could_start(make_world):
    world = make_world(Worker(slots=1))
    world.task("send", LeakyBucket("1/min", key="user"))
    world.send("send", 3)
    world.run(1)

    def signal():
        [queue] = world.throttler.queues()
        return queue.held, queue.workers, queue.needs_worker

    assert signal() == (2, 1, False)
    world.stop(world.worker)
    assert signal() == (2, 0, False)
    world.run(60)
    assert signal() == (2, 0, True)
    world.control("pause", "send")
    assert signal() == (2, 0, False)
    world.control("resume", "send")
    world.add(Worker(slots=0))
    assert signal() == (2, 1, True)


def test_mistakes_are_named(world):
    world.task("two", "1/s", Concurrency(2))
    world.send("two", 2, duration=inf)
    with pytest.raises(UnknownRule, match="Did you mean 'send'"):
        world.throttler.pause("sned")
    with pytest.raises(UnknownRule, match="two:concurrency"):
        world.throttler.override("two", "5/s")
    with pytest.raises(InvalidRule, match="has no key"):
        world.throttler.purge("two", key=1)
    with pytest.raises(InvalidRule, match="only for a TokenBucket"):
        world.throttler.override("api", "5/s", burst=3)
    with pytest.raises(InvalidRule, match="not a count"):
        world.throttler.override("two:concurrency", "5/s")
    assert world.status(" API ").name == "api"

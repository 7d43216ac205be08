"""Jobs reach the store out of order, and go by when they were sent."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from math import inf

import pytest

from tests.support.world import Worker
from throttle import Concurrency, Host, LeakyBucket, Unique
from throttle.rules import names


def paused(world, *, key=None, **options):
    world.task("sync", LeakyBucket("1/s", key=key, margin=0, name="api"), **options)
    world.control("pause", "api")
    world.run(100)


def drain(world):
    world.control("resume", "api")
    started = world.run(100)
    assert (world.faults(), world.leftovers()) == ([], [])
    return started


@pytest.mark.parametrize("key", [None, "user"])
def test_a_line_starts_in_the_order_sent(world, key):
    paused(world, key=key)
    jobs = {sent: world.send("sync", sent=sent) for sent in (5, 3, 4, 9, 1)}
    assert drain(world) == [jobs[sent] for sent in sorted(jobs)]


def test_the_arrival_stands_in_for_a_stamp_that_is_missing_or_later(world):
    paused(world)
    jobs = [world.send("sync", sent=3600), world.send("sync")]
    world.run(2)
    jobs.append(world.send("sync", sent=101))
    assert drain(world) == jobs


def test_a_retry_or_a_countdown_takes_its_place_when_it_is_due(world):
    paused(world)
    countdown = world.send("sync", sent=1, eta=105)
    overdue = world.send("sync", sent=2, eta=60)
    retry = world.send("sync", sent=3, is_retry=True)
    first, second = world.send("sync", sent=50), world.send("sync", sent=70)
    world.run(10)
    late, last = world.send("sync", sent=104), world.send("sync", sent=106)
    assert drain(world) == [first, overdue, second, retry, late, countdown, last]


def test_a_wait_counts_from_the_arrival(world):
    paused(world)
    job = world.send("sync", sent=1)
    assert world.throttler.explain(job.id).waited == 0


@pytest.mark.parametrize("clock", [0, 3600], ids=["a right clock", "a fast clock"])
@pytest.mark.parametrize("quiet", [0, 5])
@pytest.mark.parametrize(("keep", "runs"), [("last", 3), ("first", 1)])
def test_the_stamps_say_which_repeat_is_kept(world, keep, runs, quiet, clock):
    paused(world, unique=Unique("id", keep=keep, quiet=quiet))
    for number, order in enumerate(permutations([1, 2, 3])):
        for version in order:
            world.send("sync", id=number, version=version, sent=clock + version)
    assert [job.arguments["version"] for job in drain(world)] == [runs] * 6
    assert sum(job.discard is not None for job in world.jobs.values()) == 12


@pytest.mark.parametrize("key", [None, "user"])
def test_repeats_take_the_place_of_the_first_that_was_sent(world, key):
    paused(world, key=key, unique="id")
    other, newer = world.send("sync", id=2, sent=2), world.send("sync", id=1, sent=3)
    older = world.send("sync", id=1, sent=1)
    assert older.discard.into == newer.id
    assert drain(world) == [newer, other]


def test_an_old_retry_does_not_displace_a_newer_job(world):
    paused(world, unique="id")
    newer = world.send("sync", id=1, sent=2)
    world.send("sync", id=1, sent=1, is_retry=True, may_merge=False)
    assert newer in drain(world)


@pytest.mark.parametrize("keep", ["last", "first"])
@pytest.mark.parametrize(("stamps", "runs"), [((1, 2), 1), ((2, 1), 2)])
def test_two_machines_merge_only_if_the_arrivals_bear_their_stamps_out(world, keep, stamps, runs):
    paused(world, unique=Unique("id", keep=keep))
    for machine, sent in zip("ab", stamps, strict=True):
        world.send("sync", id=1, sent=sent, machine=machine)
    assert len(drain(world)) == runs


def test_a_slow_clock_adds_one_job_and_a_sure_repeat_replaces_both(world):
    paused(world, unique="id")
    for n in range(20):
        world.send("sync", id=1, sent=50 + n, machine="right")
        world.send("sync", id=1, sent=n, machine="slow")
    assert world.status("api").held == 2
    last = world.send("sync", id=1, sent=99, machine="right")
    assert drain(world) == [last]


def test_jobs_whose_key_is_or_has_none_do_not_merge(world):
    paused(world, unique=Unique("id", quiet=1))
    jobs = world.send_each("sync", [{"id": key} for key in (None, None, (1, None), (1, None))])
    assert drain(world) == jobs


def test_the_values_of_two_selectors_do_not_merge(world):
    paused(world, unique="id")
    old = world.send("sync", id=1, account=2)
    world.task("sync", LeakyBucket("1/s", margin=0, name="api"), unique="account")
    new = world.send("sync", id=2, account=1)
    assert drain(world) == [old, new]


@pytest.mark.parametrize("quiet", [0, 30])
@pytest.mark.parametrize("end", ["expires", "revoke"])
def test_a_repeat_runs_if_the_first_job_does_not(world, end, quiet):
    paused(world, unique=Unique("id", keep="first", quiet=quiet))
    first = world.send("sync", id=1, **({"expires": 105} if end == "expires" else {}))
    other = world.send("sync", id=2)
    _, repeat, _ = world.send_each("sync", [{"id": 1, "expires": 106}, {"id": 1}, {"id": 1}])
    if end == "revoke":
        world.control("cancel", first.id)
    world.run(10)
    assert drain(world) == [repeat, other]
    assert first.discard.reason == {"expires": "expired", "revoke": "revoked"}[end]
    totals = world.status("api").totals
    assert totals["arrived"] == sum(totals[n] for n in ("started", "merged", "expired", "revoked"))


def test_a_repeat_runs_if_a_worker_finds_the_first_job_revoked(world):
    paused(world, unique=Unique("id", keep="first"))
    first, repeat = world.send_each("sync", [{"id": 1, "duration": inf}, {"id": 1}])
    world.control("resume", "api")
    world.run(1)
    world.finish(first, "revoked")
    world.run(5)
    assert world.started == [first, repeat]


def test_no_standby_runs_once_the_first_has_or_after_a_purge(world):
    paused(world, unique=Unique("id", keep="first"))
    world.send("sync", 2, id=1)
    world.control("purge", "api")
    first, _ = world.send_each("sync", [{"id": 2}] * 2)
    assert drain(world) == [first]


def test_the_last_job_takes_older_ones_with_it_if_it_is_revoked_but_not_if_it_expires(world):
    paused(world, unique="id")
    world.send("sync", id=1)
    world.control("cancel", world.send("sync", id=1, expires=500).id)
    older, _ = world.send_each("sync", [{"id": 2}, {"id": 2, "expires": 101}])
    world.run(5)
    assert drain(world) == [older]


def test_order_and_merging_outlast_a_deploy_that_files_jobs_again(world):
    paused(world, key="user", unique="id")
    newer, last = world.send("sync", user=1, id=1, sent=5), world.send("sync", user=1, id=2, sent=7)
    first, older = (
        world.send("sync", user=2, id=3, sent=1),
        world.send("sync", user=2, id=1, sent=4),
    )
    world.task("sync", LeakyBucket("1/s", margin=0, name="api"), unique="id")
    world.run(5)
    assert older.discard.into == newer.id
    repeat = world.send("sync", id=3, sent=9)
    assert drain(world) == [repeat, newer, last]
    assert first.discard.into == repeat.id


SHAPES = {
    "one line": ([None], {}),
    "a line each": ([None, "id"], {}),
    "a value each": ([None], {"fair_by": "id"}),
    "weights": ([None], {"fair_by": "id", "weight": "cost"}),
    "lines on one busy key": (["bot", "id"], {}),
    "values on one busy key": (["bot"], {"fair_by": "id"}),
}


@pytest.mark.parametrize(("keys", "options"), SHAPES.values(), ids=SHAPES)
def test_a_job_that_waits_for_quiet_keeps_its_place(world, keys, options):
    """The backlog is a steady minute long, and the record is saved every 20 seconds."""
    rules = [LeakyBucket("1/s", key=key, margin=0, name=str(key)) for key in keys]
    world.task("sync", *rules, unique=Unique("id", quiet=5), **options)
    world.send_each("sync", [{"id": -n} for n in range(1, 61)])
    world.run(10)
    saves = []
    for second in range(80):
        if second % 20 == 0:
            saves.append(world.send("sync", id="record"))
        world.send("sync", id=second)
        world.run(1)
    [ran] = [job for job in saves if job.starts]
    assert ran.started_at >= max(ran.held_at + 5, 60)
    assert world.faults() == []


@pytest.mark.parametrize("keep", ["last", "first"])
@pytest.mark.parametrize("weights", [{50: 1, 60: 4}, {60: 4, 50: 1}], ids=["in order", "swapped"])
def test_the_newest_weight_holds_though_its_job_has_merged(world, keep, weights):
    paused(world, fair_by="group", weight="weight", unique=Unique("id", keep=keep))
    for group in "ab":
        jobs = [{"id": n, "group": group, "weight": 1, "sent": n} for n in range(45)]
        world.send_each("sync", jobs)
    for sent, weight in weights.items():
        world.send("sync", id=40, group="a", weight=weight, sent=sent)
    world.send("sync", id="retry", group="a", weight=1, sent=0, is_retry=True)
    assert Counter(job.arguments["group"] for job in drain(world)[:50])["a"] in (39, 40, 41)


def test_a_large_job_starts_with_the_turn_that_it_kept(world):
    paused(world, key="id", unique=Unique("id", quiet=1))
    for _ in range(2):
        job, new = world._make("sync", None, id=1)
        world.poll(world.worker, [replace(new, message=new.message + b" " * 2**17)])
        world.run(2)
    assert drain(world) == [job]


def test_a_stream_of_new_values_does_not_starve_a_weighted_one(world):
    world.task("sync", LeakyBucket("1/s", margin=0), fair_by="group", weight="cost")
    world.send_each("sync", [{"group": -n} for n in range(1, 6)])
    jobs = world.send_each("sync", [{"group": "z"}] * 3)
    for second in range(40):
        world.send("sync", group=second)
        world.run(1)
    assert all(job.starts for job in jobs)


def test_a_repeat_that_is_not_kept_still_sizes_its_key(world):
    rule = LeakyBucket("1/h", key="user", sized_by="plan", margin=0)
    world.task("sync", rule, unique=Unique("id", keep="first"))
    world.send_each("sync", [{"id": n, "plan": None} for n in range(4)])
    world.run(1)
    world.send("sync", id=3, plan="10/s")
    world.run(2)
    assert len(world.started) == 4


def test_machines_are_cleared_though_a_deploy_has_taken_host_off_the_rule(make_world):
    world = make_world(Worker(host="a"), Worker(host="b"))
    world.task("render", Concurrency(1, key=Host(), name="machine"))
    world.send("render", 80, duration=1)
    world.run(2)
    names._named.clear()
    world.task("render", Concurrency(4, name="machine"))
    world.run(100)
    assert {key for name, _, key in world.signals if name == "limit_cleared"} >= {"a", "b"}
    assert world.leftovers() == []


@pytest.mark.parametrize("hosts", [5, 70])
def test_every_machine_that_was_reached_is_cleared(make_world, hosts):
    world = make_world(*(Worker(host=f"h{n}", slots=2) for n in range(hosts)))
    world.task("render", Concurrency(1, key=Host(), name="machine"))
    world.send("render", 2 * hosts, duration=30)
    world.run(100)
    reached, cleared = (
        sorted(key for name, _, key in world.signals if name == wanted)
        for wanted in ("limit_reached", "limit_cleared")
    )
    assert len(reached) >= hosts - 1
    assert cleared == reached
    assert world.leftovers() == []

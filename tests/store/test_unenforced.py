"""Rules that only measure."""

import random
from math import inf

import pytest

from tests.store.loads import KINDS, make_rule
from throttle import Concurrency, FixedWindow, LeakyBucket, SlidingLog, TokenBucket
from throttle.rules import names
from throttle.store.permits import regrant_job


def test_nothing_waits_and_the_wait_is_measured(world):
    world.task("send", LeakyBucket("10/s", margin=0, enforce=False, max_waiting=5))
    world.send("send", 100)
    status = world.status("send")
    assert world.times() == [0] * 100
    assert (status.totals["would_hold"], status.would_wait) == (99, pytest.approx(9.9))


def test_an_enforced_rule_beside_it_holds_as_before(world):
    loose = TokenBucket("1/h", burst=1, cost="cost", enforce=False, max_waiting=0)
    world.task("send", loose, LeakyBucket("1/s", margin=0))
    world.send("send", 3, cost=5)
    world.run(5)
    assert world.times() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_it_measures_the_wait_that_enforcing_would_cause(make_world, kind, seed):
    def run(enforce):
        names._named.clear()
        world, dice = make_world(), random.Random(seed)
        world.task("send", make_rule("api", kind, 5, 2, "user", "cost", enforce=enforce))
        for _ in range(60):
            fields = {"cost": dice.choice([1, 2]), "duration": dice.uniform(0.2, 2)}
            world.send("send", dice.choice([1, 1, 4]), user=dice.randrange(2), **fields)
            world.run(round(dice.expovariate(3), 3))
        world.run(200)
        return world

    longest = max(job.started_at - job.held_at for job in run(True).started)
    assert run(False).status("api").would_wait == pytest.approx(longest, rel=0.1)


@pytest.mark.parametrize(
    ("rule", "later"),
    [
        (LeakyBucket("10/s", margin=0, name="a"), 10),
        (TokenBucket("10/s", burst=5, margin=0, name="b"), 10),
        (FixedWindow("50/h", name="c"), 0),
        (SlidingLog("50/h", name="d"), 0),
        (Concurrency(20, name="e"), 20),
    ],
    ids=repr,
)
def test_switching_it_off_and_on_again(world, rule, later):
    world.task("send", rule)
    world.send("send", 200, duration=0.6)
    world.control("enforce", rule, False)
    world.run(0)
    assert len(world.started) == 200
    world.control("enforce", rule)
    world.send("send", 100, duration=10)
    assert len(world.run(1)) == later


def test_the_imagined_queue_warms_up_too(make_world):
    def run(enforce):
        names._named.clear()
        world = make_world()
        world.task("send", LeakyBucket("2/s", warm_up=20, enforce=enforce, name="api"))
        world.send("send", 200)
        world.run(200)
        return world

    assert run(False).status("api").would_wait == pytest.approx(run(True).times()[-1], rel=0.1)


def test_a_pause_still_holds(world):
    world.task("send", LeakyBucket("10/s", enforce=False))
    world.control("pause", "send", duration=5)
    world.send("send", 3)
    world.run(10)
    assert world.times() == [5] * 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["granted again", "handed back"])
def test_a_start_that_is_put_off_is_measured_once(make_world, kind, way):
    def measure(is_late):
        names._named.clear()
        world = make_world()
        world.task("send", make_rule("api", kind, 1, 60, None, 1, enforce=False))
        world.send("send", 3, duration=inf)
        last = world.send("send", duration=inf)
        if is_late and way == "granted again":
            assert regrant_job(world.store, world.worker.session.id, last.token, "send")[0]
        elif is_late:
            world.finish(last, "unused")
            assert len(last.starts) == 2
        world.send("send", duration=inf)
        status = world.status("send")
        return status.totals["would_hold"], status.would_wait

    assert measure(is_late=True) == measure(is_late=False)

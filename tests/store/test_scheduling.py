"""Who goes next. Each scenario runs with its shared rule unkeyed, then keyed with one busy key."""

from collections import Counter
from math import inf

import pytest

from tests.support.world import Worker
from throttle import Concurrency, LeakyBucket, SlidingLog, TokenBucket

pytestmark = pytest.mark.parametrize("key", [None, "bot"], ids=["unkeyed", "one busy key"])


def leaky(rate, name, key=None):
    return LeakyBucket(rate, name=name, key=key, margin=0)


def log(rate, name, key=None):
    return SlidingLog(rate, name=name, key=key, margin=0)


@pytest.fixture
def world(make_world):
    return make_world(Worker(latency=0.0002))


def test_a_resumed_broadcast_runs_and_lets_others_by(world, key):
    rules = leaky("30/s", "bot", key), leaky("1/s", "chat", "user")
    world.task("news", *rules, fair_by="group")
    world.task("reply", *rules)
    world.control("pause", "chat", duration=3600)
    world.send_each("news", [{"user": user} for user in range(2000)])
    assert world.run(1) == []
    world.control("resume", "chat")
    assert 27 <= len(world.run(1)) <= 30
    for task, group in ("reply", None), ("news", "second tenant"):
        job = world.send(task, group=group, user=-1)
        world.run(2)
        assert world.ahead(job) <= 2


def test_a_new_rate_voids_timers_and_earmarks(make_world, key):
    world = make_world(Worker(latency=0.0002), Worker("other", dies_at=1))
    world.task("mail", leaky("1/h", "api", key))
    world.send("mail", 2, queue="other")
    world.run(0.5)
    world.send("mail", 100, priority=1)
    world.run(5)
    world.control("override", "api", "10/s")
    assert len(world.run(1)) == 10


def test_a_costly_job_among_many_tenants(world, key):
    rule = TokenBucket("10/s", burst=10, cost="cost", key=key, name="api", margin=0)
    world.task("cheap", rule, fair_by="group")
    world.task("costly", rule)
    world.send("cheap", cost=10)
    costly = world.send("costly", cost=10)
    for tenant in range(40):
        world.run(0.05)
        world.send("cheap", group=tenant)
    assert costly.started_at <= 1.2


@pytest.mark.parametrize(
    "other", [leaky("1/7s", "b"), log("20/5s", "b"), Concurrency(1, name="b")], ids=repr
)
def test_a_job_that_needs_two_saturated_rules_starts(make_world, key, other):
    world = make_world(Worker(latency=0.0002), Worker("other", latency=0.0002))
    rule = leaky("3/s", "a", key and "user")
    world.task("first", rule)
    world.task("second", other)
    world.task("both", rule, other)
    world.send("first", 300, queue="other")
    world.run(0.1)
    world.send("second", 300, queue="other", duration=0.8)
    world.run(0.1)
    job = world.send("both")
    world.send_each("both", [{"user": user} for user in range(1, 100)])
    world.run(45)
    assert job.starts
    assert len(world.times("both")) >= 3


def test_an_earmark_does_not_idle_an_ample_rule(world, key):
    quota, slow = log("100/20s", "a", key), leaky("1/30s", "b")
    world.task("free", quota)
    world.task("rival", slow)
    world.task("blocked", quota, slow)
    world.send("free", 100)
    world.send("rival")
    world.send("blocked")
    world.send("free", 200)
    world.run(1)
    assert len(world.run(20)) >= 99


@pytest.mark.parametrize(("dies_at", "share"), [(0, 100), (1.05, 95), (inf, 50)])
def test_two_queues_take_turns(make_world, key, dies_at, share):
    world = make_world(Worker(latency=0.0002), Worker("other", latency=0.002, dies_at=dies_at))
    world.task("mail", leaky("10/s", "api", key))
    world.send("mail", 150, queue="other")
    world.send("mail", 150)
    world.run(10)
    assert abs(sum(job.queue == "q" for job in world.started) - share) <= 2


def test_priority_holds_across_queues(make_world, key):
    world = make_world(Worker(latency=0.0002), Worker("far", latency=0.002))
    for task in ("low", "high"):
        world.task(task, leaky("10/s", "api", key))
    world.send("low", 100, priority=5)
    world.run(1.05)
    world.send("high", 50, queue="far")
    assert Counter(job.task for job in world.run(4.8)) == {"high": 47}


def test_a_release_starts_the_next_at_once(world, key):
    for task in ("first", "second"):
        world.task(task, Concurrency(1, key=key, name="db"))
    jobs = [world.send(task, duration=0.3) for task in ("first", "second") * 5]
    world.run(20)
    assert 2.7 <= max(job.started_at for job in jobs) <= 2.71


@pytest.mark.parametrize("latency", [0.005, 0.03, 0.1])
@pytest.mark.parametrize("kind", ["bucket", "concurrency"])
def test_a_waiting_caller_gets_its_turn(world, key, kind, latency):
    rule = leaky("10/s", "api", key) if kind == "bucket" else Concurrency(2, key=key, name="api")
    world.task("mail", rule)
    world.send("mail", 200, duration=0.2)
    world.run(1.05)
    caller = world.wait_in_acquire(rule, latency=latency)
    world.run(5)
    assert world.ahead(caller) <= 3
    world.wait_in_acquire(rule, latency=1e6)  # It reserves, and never returns.
    assert len(world.run(5)) >= 43


def test_a_caller_takes_turns_with_any_priority(world, key):
    rule = leaky("10/s", "api", key)
    world.task("mail", rule)
    world.send("mail", 100, priority=-9)
    world.run(1.05)
    caller = world.wait_in_acquire(rule)
    world.run(2)
    assert world.ahead(caller) <= 3


@pytest.mark.parametrize("way", ["cancel", "purge", "expire", "give up", "pause"])
def test_an_abandoned_earmark_is_cleared(world, key, way):
    rule = TokenBucket("1/s", burst=100, cost="cost", key=key, name="api", margin=0)
    world.task("costly", rule)
    world.task("cheap", rule)
    world.send("cheap", cost=100)
    if way == "give up":
        caller = world.caller(rule, cost=100)
        caller.ask(inf, 1000)
    else:
        costly = world.send("costly", cost=100, **({"expires": 5} if way == "expire" else {}))
    cheap = world.send("cheap")
    assert world.run(4.999) == []
    world.run(0.001)
    if way == "give up":
        caller.give_up()
        world.wake()
    elif way != "expire":
        world.control(way, costly.id if way == "cancel" else "costly")
    world.run(0.01)
    assert cheap.starts

"""RetryAfter, settle, and permits that were not used."""

from collections import Counter
from math import inf

import pytest

from tests.support.world import Worker
from throttle import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    TooManyDeliveries,
)
from throttle.store.poll import Pause

COUNTING = [
    TokenBucket("1/h", burst=100, cost="cost", name="api", margin=0),
    FixedWindow("100/h", cost="cost", name="api", margin=0),
    SlidingWindow("100/h", cost="cost", name="api", margin=0),
    SlidingLog("100/h", cost="cost", name="api", margin=0),
    Concurrency(100, cost="cost", name="api"),
]


def test_retry_after_pauses_one_key_and_keeps_the_order(world):
    world.task("send", LeakyBucket("5/s", key="user", margin=0))
    first, second, *rest = world.send_each("send", [{"user": "A", "duration": inf}] * 5)
    others = world.send_each("send", [{"user": "B"}] * 40)
    world.run(0.3)
    world.finish(first, "deferred", Pause(5))
    world.finish(second, "deferred", Pause(1))
    later = [job for job in world.run(10) if job not in others]
    assert later == [first, second, *rest]
    assert [job.starts[-1] for job in later] == pytest.approx([5.3, 5.5, 5.7, 5.9, 6.1])
    assert [job.started_at for job in others] == pytest.approx([n / 5 for n in range(40)])


def test_no_burst_follows_a_pause(world):
    world.task("send", TokenBucket("2/s", burst=40, margin=0))
    job = world.send("send", duration=inf)
    world.finish(job, "deferred", Pause(60))
    world.send("send", 3)
    assert [job.starts[-1] for job in world.run(100)] == pytest.approx([60, 60.5, 61, 61.5])


def test_a_returned_job_goes_ahead_of_other_lines(world):
    world.task("send", "10/s", LeakyBucket("100/s", key="user"))
    first, *_ = world.send_each("send", [{"user": n, "duration": inf} for n in range(50)])
    world.finish(first, "deferred", Pause(1))
    assert world.run(2)[0] is first


def test_retry_after_can_name_its_rule(world):
    a, b = LeakyBucket("100/s", name="a"), LeakyBucket("100/s", name="b")
    world.task("both", a, b)
    world.task("only_b", b)
    job = world.send("both", duration=inf)
    world.finish(job, "deferred", Pause(5, ["a"]))
    other = world.send("only_b")
    assert world.run(4) == [other]
    assert world.run(2) == [job]


def test_retry_after_leaves_rate_permits_spent_and_frees_concurrency(world):
    log, seats = SlidingLog("1/min", margin=0), Concurrency(1, name="seats")
    world.task("send", log, seats)
    job = world.send("send", duration=inf)
    world.finish(job, "deferred", Pause(1))
    world.run(2)
    assert world.status("seats").running == 0
    world.run(100)
    assert job.starts == [0, 60]


def test_a_job_with_no_limiter_to_pause_waits_itself(world):
    world.task("send", LeakyBucket("100/s", cost="cost"))
    job = world.send("send", cost=0, duration=inf)
    world.finish(job, "deferred", Pause(5))
    world.run(10)
    assert job.starts == [0, 5]


def test_a_job_that_never_gets_through_ends(make_world):
    world = make_world(Worker(), max_deliveries=3)
    world.task("send", "100/s")
    job = world.send("send", duration=inf)
    while not job.discard:
        world.finish(job, "deferred", Pause(1))
        world.run(3)
    assert len(job.starts) == 4
    assert isinstance(job.discard.error, TooManyDeliveries)
    assert world.leftovers() == []


def test_a_returned_job_is_not_refused(world):
    world.task("send", LeakyBucket("1/min", max_waiting=0))
    job = world.send("send", duration=inf)
    world.finish(job, "deferred", Pause(1))
    assert (job.discard, world.status("send").held) == (None, 1)
    world.run(100)
    assert len(job.starts) == 2


def test_a_refund_never_overfills_a_bucket(world):
    world.task("ask", COUNTING[0])
    job = world.send("ask", cost=50, duration=inf)
    world.run(30 * 3600)
    world.settle(job, "api", 0)
    assert sum(world.allows(COUNTING[0], cost=10) for _ in range(15)) == 10


def test_a_refund_lets_the_next_job_start(world):
    world.task("ask", TokenBucket("100/s", burst=1000, cost="cost", name="tokens", margin=0))
    first, second = world.send_each("ask", [{"cost": 1000, "duration": 5}, {"cost": 900}])
    world.run(0.5)
    world.settle(first, "tokens", 100)
    world.run(10)
    assert second.starts == [0.5]


@pytest.mark.parametrize("rule", COUNTING, ids=repr)
@pytest.mark.parametrize(
    ("settled", "left"), [([10], 90), ([80], 20), ([0, 99, 30], 70), ([150], 0)]
)
def test_settling_replaces_the_cost(world, rule, settled, left):
    world.task("ask", rule)
    job = world.send("ask", cost=50, duration=inf)
    for cost in settled:
        world.settle(job, "api", cost)
    assert sum(world.allows(rule, cost=10) for _ in range(12)) == left // 10


@pytest.mark.parametrize("rule", COUNTING[:4], ids=repr)
def test_a_late_refund_credits_no_later_window(world, rule):
    world.task("ask", rule)
    job = world.send("ask", cost=100, duration=inf)
    world.run(101 * 3600)
    assert world.allows(rule, cost=100)
    world.settle(job, "api", 0)
    assert not world.allows(rule)


@pytest.mark.parametrize("rule", COUNTING[:4], ids=repr)
def test_a_late_debt_is_still_owed(world, rule):
    world.task("ask", rule)
    job = world.send("ask", cost=1, duration=inf)
    world.run(2 * 3600)
    world.settle(job, "api", 61)
    assert (world.allows(rule, cost=41), world.allows(rule, cost=40)) == (False, True)


def test_an_unused_token_comes_back_although_others_were_spent_since(world):
    world.task("send", TokenBucket("1/h", burst=2))
    first = world.send("send", duration=inf)
    world.run(0.01)
    world.send("send")
    world.run(0.02)
    world.finish(first, "unused")
    assert first.starts == [0, 0.03]


def test_an_unused_permit_crowds_no_job_in_behind_a_later_one(world):
    world.task("send", LeakyBucket("10/s", margin=0))
    first, _ = world.send_each("send", [{"duration": inf}] * 2)
    world.run(0.11)
    world.finish(first, "unused")
    world.run(1)
    assert world.times() == [0, 0.1, 0.2]


def test_a_leaky_bucket_waits_for_the_settled_cost(world):
    world.task("ask", LeakyBucket("10/s", cost="cost", name="api", margin=0))
    first, second = world.send_each("ask", [{"cost": 10, "duration": inf}, {}])
    world.run(0.5)
    world.settle(first, "api", 30)
    world.run(10)
    assert second.starts == [3]


def test_a_settled_concurrency_permit_is_freed_whole(world):
    world.task("ask", COUNTING[-1])
    first, _ = world.send_each("ask", [{"cost": 10, "duration": inf}] * 2)
    world.settle(first, "api", 90)
    world.finish(first)
    assert (world.allows(COUNTING[-1], cost=91), world.allows(COUNTING[-1], cost=90)) == (
        False,
        True,
    )


@pytest.mark.parametrize("rule", [*COUNTING, LeakyBucket("1/h", cost="cost")], ids=repr)
def test_an_unused_permit_is_refunded(world, rule):
    world.task("ask", rule)
    job, behind = world.send_each("ask", [{"cost": 100, "duration": inf}] * 2)
    world.run(1)
    world.finish(job, "unused")
    world.run(1)
    assert (job.starts, behind.starts) == ([0, 1], [])
    assert Counter(world.status("ask").totals) == Counter(arrived=2, unused=1)


def test_an_unused_job_is_not_blocked_by_the_earmark_of_the_job_behind_it(world):
    world.task("send", LeakyBucket("1/h", key="who"))
    first, behind = world.send_each("send", [{"who": "a", "duration": inf}] * 2)
    world.run(0.01)
    world.send_each("send", [{"who": "b"}] * 2)  # These move the lane's ticket on.
    world.run(0.02)
    world.finish(first, "unused")
    world.run(1)
    assert (first.starts, behind.starts) == ([0, 0.03], [])

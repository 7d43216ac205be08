"""Limits that move by themselves: `adapt`, RetryAfter's forms, `warm_up` and `during`."""

from collections import Counter
from datetime import datetime
from math import inf
from zoneinfo import ZoneInfo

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

WINDOWS = [FixedWindow, SlidingWindow, SlidingLog]


def leaky(rate, **options):
    return LeakyBucket(rate, margin=0, **options)


def answer_with(world, reply, latency=0.02):
    """Have `reply(job)` give the arguments with which each job from now on finishes."""
    start = world._start

    def start_and_answer(job, delay=0):
        start(job, delay)
        outcome = reply(job)
        world.at(world.now + latency, lambda: world.finish(job, **outcome))

    world._start = start_and_answer


def refusal(job, seconds=None, **options):
    guess = 2.0 ** min(len(job.starts) - 1, 5)
    pause = Pause(seconds or guess, is_guess=not seconds, **options)
    return {"outcome": "deferred", "pause": pause}


def test_a_job_that_alone_is_refused_slows_no_other_and_still_fails(make_world):
    world = make_world(max_deliveries=3)
    world.task("call", leaky("100/s", adapt=True))
    answer_with(
        world, lambda job: refusal(job) if job.arguments["page"] == 400 else {}, latency=0.5
    )
    jobs = world.send_each("call", [{"page": n, "duration": inf} for n in range(900)])
    world.run(18)
    assert isinstance(jobs[400].discard.error, TooManyDeliveries)
    assert all(job.starts for job in jobs)


def test_a_slow_rate_reaches_its_limit_within_a_minute(world):
    world.task("call", leaky("60/min", adapt=True))
    world.send("call", 100, duration=0.02)
    world.run(60)
    assert len(world.run(20)) == 20


@pytest.mark.parametrize(("reserve", "cost", "running"), [(10, 1, 90), (None, 3, 33), (10, 4, 22)])
def test_concurrency_grows_though_its_jobs_cannot_fill_it(world, reserve, cost, running):
    world.task("query", Concurrency(100, adapt=True, reserve=reserve, cost=cost, name="db"))
    world.send("query", 1000, duration=1)
    world.run(16.5 if cost > 1 else 12.5)
    assert world.status("db").running == running


@pytest.mark.parametrize("together", [1, 2])
def test_a_trickle_teaches_nothing(world, together):
    world.task("call", leaky("100/s", adapt=True))
    for _ in range(120):
        world.send("call", together, duration=0.02)
        world.run(30)
    world.send("call", 100, duration=inf)
    assert len(world.run(0.999)) == 9  # And one at once.


def test_what_was_learnt_outlasts_an_idle_hour_and_shrinks_a_burst(world):
    world.task("call", TokenBucket("100/s", burst=50, margin=0, adapt=True, name="api"))
    world.send("call", 200, duration=0.02)
    assert len(world.started) == 5
    world.run(3700)
    world.send("call", 100, duration=inf)
    assert len(world.started) == 200 + 50


def test_one_dead_host_slows_only_itself(world):
    world.task("get", leaky("50/s", name="all"), leaky("10/s", key="user", adapt=True, name="host"))
    answer_with(world, lambda job: {} if job.arguments["user"] else refusal(job))
    world.send_each("get", [{"user": n % 4, "duration": inf} for n in range(1600)])
    world.run(20)
    by_host = Counter(job.arguments["user"] for job in world.run(20))
    assert all(199 <= by_host[host] <= 200 for host in (1, 2, 3))
    assert by_host[0] <= 2  # Its floor is 0.1/s.
    assert not any(job.discard for job in world.jobs.values())


def test_returns_count_as_deliveries_only_at_the_floor(make_world):
    world = make_world(max_deliveries=2)
    world.task("get", leaky("100/s", adapt=True))
    answer_with(world, refusal)
    job = world.send("get", duration=inf)
    world.run(100)
    assert isinstance(job.discard.error, TooManyDeliveries)
    assert len(job.starts) == 8 + 3  # Eight cuts take it from 10/s to 1/s.


def test_a_page_that_always_fails_holds_up_no_other(world):
    world.task("get", leaky("1/s"))
    options = {"keep_place": False, "max_deliveries": 3}
    answer_with(
        world, lambda job: refusal(job, 10, **options) if job.arguments["page"] == 0 else {}
    )
    bad, *others = world.send_each("get", [{"page": n, "duration": inf} for n in range(9)])
    world.run(100)
    assert [job.started_at for job in others] == pytest.approx(range(1, 9))
    assert isinstance(bad.discard.error, TooManyDeliveries)
    assert len(bad.starts) == 4


def test_a_jobs_own_max_deliveries_outlasts_its_worker(make_world):
    world = make_world(Worker(lease=6), max_deliveries=2)
    world.task("get", leaky("1/s"))
    answer_with(world, lambda job: refusal(job, 1, max_deliveries=9) if world.now < 4 else {})
    job = world.send("get", duration=inf)
    world.run(3.5)
    world.worker.dies_at = world.now + 0.59  # With its fifth claim.
    world.run(1)
    world.add(Worker(lease=6))
    world.run(20)
    assert (len(job.starts), job.discard) == (6, None)


def test_a_limit_warms_up_when_new_after_a_pause_and_after_idling(world):
    world.task("call", leaky("100/s", warm_up="10s", name="api"))
    world.send("call", 1300)
    assert 540 <= len(world.run(10)) <= 555
    assert len(world.run(1)) == 100
    world.control("pause", "api", duration=1)
    world.run(1)
    assert 13 <= len(world.run(1)) <= 16
    world.run(60)
    world.send("call", 100)
    assert 13 <= len(world.run(1)) <= 16


def test_concurrency_warms_up_from_one(world):
    world.task("call", Concurrency(5, warm_up=10))
    world.send("call", 9, duration=inf)
    world.run(20)
    assert world.times() == pytest.approx([0, 10 / 3, 50 / 9, 70 / 9, 10], abs=0.11)


def test_a_job_larger_than_a_lowered_limit_starts_when_it_is_idle(world):
    world.task("call", TokenBucket("10/s", burst=100, cost="cost", margin=0, adapt=True))
    world.send_each("call", [{"cost": 50, "duration": inf}, {"cost": 1, "duration": inf}])
    world.run(100)
    assert world.times() == pytest.approx([0, 41])


@pytest.mark.parametrize(("day", "hours"), [((2027, 3, 28), 0), ((2027, 10, 31), 2)])
def test_a_scheduled_pause_follows_daylight_saving(make_world, day, hours):
    midnight = datetime(*day, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    world = make_world(epoch=midnight)
    world.task("call", leaky("6/h", during={"* 2 * * *": "paused"}, tz="Europe/Berlin"))
    world.send("call", 60)
    world.run(6 * 3600 - 1)
    assert len(world.started) == 6 * (6 - hours)


@pytest.mark.parametrize("key", [None, "user"])
def test_jobs_start_when_a_schedule_raises_the_limit(world, key):
    world.task("call", leaky("1/h", key=key, during={"5-9 * * * *": "10/s"}))
    world.send("call", 4)
    world.run(3000)
    assert world.times() == pytest.approx([0, 300, 300.1, 300.2])


def test_a_scheduled_pause_holds_under_an_override(world):
    world.task("call", leaky("1/s", name="api", during={"0 * * * *": "paused"}))
    world.control("override", "api", "5/s")
    world.send("call", 2)
    world.run(100)
    assert world.times() == pytest.approx([60, 60.2])


def test_a_job_that_fits_only_the_schedule_waits_for_it(world):
    rule = TokenBucket("1/s", burst=5, cost="cost", margin=0, during={"5 * * * *": ("1/s", 50)})
    world.task("call", rule)
    large, small, huge = world.send_each("call", [{"cost": 40}, {"cost": 1}, {"cost": 60}])
    world.run(400)
    assert (large.starts, small.starts, huge.discard.reason) == ([300], [0], "invalid")


def test_a_faster_rate_grants_no_burst(world):
    world.task("call", TokenBucket("1/h", burst=40, margin=0, name="api"))
    world.send("call", 100)
    world.run(600)
    world.control("override", "api", "10/s")
    assert len(world.run(1)) == 10


@pytest.mark.parametrize("kind", WINDOWS)
@pytest.mark.parametrize("key", [None, "user"])
def test_a_spent_day_stays_spent_after_an_override(world, kind, key):
    world.task("call", kind("20/day", margin=0, key=key, name="api"))
    world.send("call", 100)
    world.run(10)
    world.control("override", "api", "1/s", duration=3)
    world.run(3600)
    assert len(world.started) == 23


@pytest.mark.parametrize("kind", WINDOWS)
def test_so_does_a_day_that_was_not_the_declared_period(world, kind):
    world.task("call", kind("5/s", margin=0, key="user", sized_by="plan"))
    for plan, count in ("20/day", 20), (None, 1), ("20/day", 30):
        world.send("call", count, plan=plan)
        world.run(600)
    assert len(world.started) == 21


def test_an_override_follows_a_deployed_margin(make_world):
    world = make_world()
    world.task("call", leaky("1/s", name="api"))
    world.control("override", "api", "10/s")
    world.run(1)
    world.task("call", LeakyBucket("1/s", name="api", margin=1))
    world.send("call", 2)
    world.run(1)
    assert world.times() == pytest.approx([1, 1.2])


@pytest.mark.parametrize("latency", [0.002, 0.04])
@pytest.mark.parametrize("key", [None, "user"])
@pytest.mark.parametrize("burst", [None, 1, 5])
def test_starts_granted_ahead_keep_the_pace(make_world, latency, key, burst):
    world = make_world(*(Worker(latency=latency, ahead=2 * latency + 0.01) for _ in range(2)))
    rule = (
        TokenBucket("200/s", burst=burst, key=key, margin=0) if burst else leaky("200/s", key=key)
    )
    world.task("call", rule, SlidingLog("1000/s"), Concurrency(500))
    world.send("call", 300)
    world.run(3)
    times = world.times()[(burst or 1) - 1 :]
    assert times == pytest.approx([n / 200 for n in range(len(times))], abs=1e-4)
    assert len(world.started) == 300


@pytest.mark.parametrize(("is_refused", "is_raised"), [(False, True), (True, False)])
def test_a_raised_ceiling_raises_a_limit_that_has_met_no_overload(world, is_refused, is_raised):
    world.task("send", leaky("10/s", adapt=True, name="api"))
    answer_with(world, lambda job: refusal(job, 1) if is_refused and len(job.starts) == 1 else {})
    world.send("send", duration=inf)
    world.run(10)
    world.control("override", "api", "100/s")
    assert (world.status("api").limit_per_second == pytest.approx(10)) is is_raised

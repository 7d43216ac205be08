"""Worked forecasts, each beside what the real Lua then does."""

from math import inf

import pytest

from tests.support.world import EPOCH, Worker, make_plan
from throttle import (
    Concurrency,
    FixedWindow,
    Host,
    InvalidRule,
    LeakyBucket,
    SlidingLog,
    TokenBucket,
)
from throttle.client.forecasts import Forecaster

DAY, HOUR = 86400, 3600
MIDNIGHT = EPOCH - EPOCH % DAY


def near(seconds, share=0.02):
    return pytest.approx(seconds, rel=share)


def comes_true(world, job, rule, seconds=None):
    """The job is the last of its task, and all three answers agree with what happens."""
    said, now = world.throttler.explain(job.id), world.now
    whole = world.throttler.forecast(job.task)
    assert whole.ends_in == near(said.starts_in)
    assert whole.rule == said.rule == rule
    assert world.status(job.task).time_to_drain == near(whole.ends_in)
    assert seconds is None or said.starts_in == near(seconds)
    world.run(2 * said.starts_in)
    assert said.starts_in == near(job.started_at - now, 0.05)


def test_costs_that_are_settled_lower(world):
    tokens = TokenBucket("100/s", burst=1000, cost="cost", name="tokens")
    world.task("t", tokens, LeakyBucket("2/s", key="user", name="each"))
    last = world.send("t", 60, cost=300)
    start = world._start

    def settle_at_once(job, *delay):
        start(job, *delay)
        world.at(world.now, lambda: world.settle(job, "tokens", 30))

    for job in world.jobs.values():
        job.duration = 0.01
    world._start = settle_at_once
    world.run(12)
    comes_true(world, last, "each", 18.1)


def test_paused_customers_take_no_turns(world):
    world.task("t", LeakyBucket("1/s", name="all"), Concurrency(9, key="user", name="each"))
    for user in range(5):
        world.control("pause", "each", key=user)
        world.send("t", 30, user=user)
    job = world.send("t", 19, user="us")
    world.run(0)
    said = world.throttler.explain(job.id)
    assert (said.place, said.rule, said.starts_in) == (18, "all", near(18.36))
    assert world.throttler.forecast("each", key="us").ends_in == near(18.36)
    assert world.throttler.forecast("each", key="us").jobs == 18
    assert world.throttler.forecast("all").ends_in == near(18.36)


def test_a_job_waits_for_its_own_turn_and_not_the_whole_round(world):
    world.task("t", LeakyBucket("1/s", margin=0), fair_by="group")
    jobs = world.send_each("t", [{"group": number % 10} for number in range(41)])
    world.run(0)
    said = {job: world.throttler.explain(job.id).starts_in for job in jobs[1:]}
    world.run(100)
    assert list(said.values()) == [near(job.started_at, 0.05) for job in said]


@pytest.mark.parametrize("meanwhile", ["arrives", "starts"])
def test_a_job_that_comes_or_goes_while_it_is_explained(world, monkeypatch, meanwhile):
    world.task("t", LeakyBucket("1/s", margin=0))
    before = world.throttler._connection.directory()
    job = world.send("t", 2)
    world.run(0)
    if meanwhile == "arrives":
        directories = iter([before, world.throttler._connection.directory()])
        monkeypatch.setattr(world.throttler._connection, "directory", lambda: next(directories))
        assert world.throttler.explain(job.id).starts_in == near(1)
    else:
        of_job = Forecaster.of_job
        monkeypatch.setattr(Forecaster, "of_job", lambda *args: [world.run(2), of_job(*args)][1])
        assert world.throttler.explain(job.id) is None


def test_a_log_and_a_window_free_their_count_at_once(world):
    world.task("log", SlidingLog("10/min", name="a"))
    world.task("window", FixedWindow("20/min", name="b"))
    world.run(14)
    jobs = world.send("log", 20), world.send("window", 40)
    world.run(2)
    assert [world.throttler.explain(job.id).starts_in for job in jobs] == [near(58), near(44)]
    comes_true(world, jobs[0], "a")


def test_a_daily_quota(make_world):
    world = make_world(epoch=MIDNIGHT + 5 * HOUR + 39 * 60)
    world.task("t", FixedWindow("10/day", name="r"))
    comes_true(world, world.send("t", 15), "r", 18 * HOUR + 21 * 60)


def test_an_override_that_ends(world):
    world.task("t", LeakyBucket("25/s", name="r"))
    job = world.send("t", 457)
    world.control("override", "r", "1/min", duration=60)
    comes_true(world, job, "r", 79)


def test_just_after_a_pause(world):
    world.task("t", LeakyBucket("25/s", name="r"))
    world.control("pause", "r", duration=7)
    job = world.send("t", 392)
    assert world.throttler.forecast("r").ends_in == near(23)
    world.run(7)
    comes_true(world, job, "r", 16)


def test_costs_under_a_new_override(world):
    world.task("t", LeakyBucket("100/s", cost=250, name="r"))
    job = world.send("t", 176)
    assert world.throttler.forecast("r", limit="1000/s").ends_in == near(44.6)
    assert world.status("r").limit == "100/s"
    world.control("override", "r", "1000/s")
    comes_true(world, job, "r", 44.6)


def test_jobs_that_are_yet_to_be_sent(make_world):
    world = make_world(epoch=MIDNIGHT + 12 * HOUR)
    world.task("t", LeakyBucket("10/s"), FixedWindow("10000/day", name="quota"))
    said = world.throttler.forecast("t", add=25_000)
    assert (said.jobs, said.rule, said.ends_at[:16]) == (25_000, "quota", "2027-01-17T00:08")
    nothing = world.throttler.forecast("t")
    assert (nothing.jobs, nothing.ends_in, nothing.rule, nothing.reason) == (0, 0, None, None)
    for wrong in ({"add": -1}, {"add": 1.5}, {"add": "many"}, {"limit": "fast"}):
        with pytest.raises(InvalidRule):
            world.throttler.forecast("quota", **wrong)


def strand(world):
    world.stop(world.worker)


def remove_the_task(world):
    world.add(Worker(plans={"other": make_plan("other", LeakyBucket("1/s"))}))
    world.stop(world.worker)


def run_up_a_debt(world):
    world.settle(world.started[0], "pace", 1e12)


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        (strand, "no worker"),
        (remove_the_task, "removed task"),
        (lambda world: world.control("override", "burst", "10/s", burst=2), "too costly"),
        (run_up_a_debt, "too far"),
        (lambda world: world.control("pause", "t"), "paused"),
        (lambda world: world.control("override", "at-once", 1), "unknown run time"),
    ],
)
def test_a_backlog_that_cannot_move_has_no_end(world, cause, reason):
    bucket = TokenBucket("10/s", burst=10, cost=5, name="burst")
    world.task("t", bucket, LeakyBucket("10/s", name="pace"), Concurrency(99, name="at-once"))
    world.send("t", duration=inf)
    job = world.send("t", 20)
    assert world.throttler.forecast("t").ends_in > 0
    cause(world)
    said, status, why = (
        world.throttler.forecast("t"),
        world.status("pace"),
        world.throttler.explain(job.id),
    )
    assert (said.jobs, said.ends_in, said.ends_at, said.reason) == (status.held, None, None, reason)
    assert (status.time_to_drain, status.drain_reason) == (None, reason)
    assert (why.starts_in, why.no_start_reason) == (None, reason)


def test_a_job_overtakes_those_that_are_too_costly_for_now(world):
    world.task("t", TokenBucket("1/s", burst=10, cost="cost", name="r", margin=0))
    world.send("t", cost=10)
    large, small = world.send("t", cost=8), world.send("t", 3, cost=1)
    world.control("override", "r", "1/s", burst=4, duration=100)
    world.run(0)
    said = [world.throttler.explain(job.id).starts_in for job in (large, small)]
    world.run(200)
    assert said == [near(large.started_at), near(small.started_at)]


def test_slots_bind(make_world):
    world = make_world(Worker(slots=2), Worker(slots=2))
    world.task("t", LeakyBucket("100/s"))
    job = world.send("t", 400, duration=1)
    world.run(5.5)
    comes_true(world, job, None)


def test_each_machine_has_its_own_permits(make_world):
    world = make_world(Worker(host="a"), Worker(host="b"))
    world.task("t", Concurrency(2, key=Host(), name="r"))
    job = world.send("t", 400, duration=1)
    world.run(5.5)
    comes_true(world, job, "r")


def test_one_busy_key_among_many(world):
    world.task("t", LeakyBucket("10/s", name="all"), LeakyBucket("2/s", key="user", name="each"))
    world.send_each("t", [{"user": number % 100} for number in range(500)])
    comes_true(world, world.send("t", 150, user="busy"), "each")


def test_many_tenants_each_take_a_turn_beside_another_task(world):
    shared = LeakyBucket("4/s", name="all")
    world.task("fair", shared, fair_by="user")
    world.task("plain", shared)
    world.send("plain", 200)
    world.send_each("fair", [{"user": n} for n in range(20) for _ in range(1 + n % 7)])
    job = world.send("fair", 12, user="busy")
    world.run(0)
    comes_true(world, job, "all")


def test_two_leaky_buckets_take_turns_to_bind_as_costs_vary(world):
    world.task("t", LeakyBucket("2/s"), LeakyBucket("5/s", cost="cost", name="units"))
    jobs = world.send_each("t", [{"cost": 1 + 4 * (n % 2)} for n in range(200)])
    comes_true(world, jobs[-1], "units", 152)


def test_countdowns(world):
    world.task("t", LeakyBucket("1/s", name="r", margin=0))
    world.send("t", 20, eta=100)
    assert world.throttler.forecast("t").ends_in == near(119)
    world.send("t", eta=500)
    assert world.throttler.forecast("t").ends_in == near(500)


@pytest.mark.parametrize(
    "options",
    [
        {"during": {"2-3 * * * *": "paused"}},
        {"during": {"2-59 * * * *": "10/s"}},
        {"during": {"*/2 * * * *": "paused"}, "warm_up": "20s"},
        {"warm_up": "100s"},
    ],
)
def test_limits_that_move_by_the_clock(world, options):
    world.task("t", LeakyBucket("1/s", name="r", **options))
    comes_true(world, world.send("t", 200), "r")


def test_keys_have_their_own_sizes_and_weights(world):
    sized = LeakyBucket("1/s", key="user", sized_by=lambda user: f"{user}/s", name="each")
    world.task("t", sized, LeakyBucket("8/s"), fair_by="user", weight=lambda user: user)
    jobs = [world.send("t", 120, user=user) for user in (3, 9)]
    said = [world.throttler.forecast("each", key=user).ends_in for user in (3, 9)]
    world.run(100)
    assert said == [near(job.started_at, 0.05) for job in jobs]


def test_it_says_what_it_assumes(world):
    world.task("t", LeakyBucket("100/s", adapt=True, name="r", margin=0))
    said = world.throttler.forecast("r", add=101)
    assert said.ends_in == near(10)
    assert "present limit of r" in said.notes[-1]
    world.control("enforce", "r", False)
    assert world.throttler.forecast("r", add=101).ends_in == 0
    assert world.throttler.forecast("r", add=101, limit="5/s").ends_in == near(20)


def test_it_is_steady_from_second_to_second(world):
    costly = TokenBucket("20/s", burst=50, cost="cost")
    world.task("t", costly, SlidingLog("30/10s", key="user"), FixedWindow("300/min"))
    world.send_each("t", [{"user": n * n % 7, "cost": 1 + n % 5} for n in range(1500)])
    ends = []
    for _ in range(15):
        world.run(1)
        ends.append(world.now + world.status("t").time_to_drain)
    assert max(ends) == near(min(ends))


def test_its_work_does_not_grow_with_the_backlog(world, monkeypatch):
    world.task("t", LeakyBucket("1/s"), SlidingLog("5/min", key="user", cost="cost"))
    calls, call = [], world.store.call
    counts = []
    for jobs in (1000, 4000):
        monkeypatch.undo()
        world.send_each("t", [{"user": number % (jobs // 4)} for number in range(jobs)])
        monkeypatch.setattr(world.store, "call", lambda *args: calls.append(args) or call(*args))
        calls.clear()
        assert world.throttler.forecast("t").ends_in == near(world.status("t").held * 1.02)
        counts.append(len(calls))
    assert counts[1] <= counts[0] + 4 < 40

"""`Simulation(body=...)`, and waits of years."""

from collections import Counter

import pytest

from throttle import (
    Adapt,
    AnyOf,
    InvalidRule,
    LeakyBucket,
    RetryAfter,
    SlidingLog,
    current_job,
)

HOUR, YEAR = 3600, 365 * 86400


def times(simulation):
    return [start.at for start in simulation.starts]


def test_an_outage_shows_an_adaptive_limits_fall_and_recovery(task, simulate):
    job = task(LeakyBucket("20/min", adapt=True, name="api"))

    def body(start):
        if 600 <= start.at < 900:
            raise RetryAfter

    with simulate(body=body) as simulation:
        for _ in range(500):
            simulation.send(job.s())
        simulation.run(890)
        assert simulation.throttler.status("api")[0].limit_source == "adapted"
        simulation.run()
        assert simulation.throttler.status("api")[0].totals["succeeded"] == 500
    by_minute = Counter(at // 60 for at in times(simulation))
    assert by_minute[9] >= 19
    assert by_minute[14] < 3
    assert by_minute[max(by_minute) - 1] >= 19


def test_give_up_after_is_tried_for_that_long(task, simulate):
    job = task(LeakyBucket("1/s", name="api"))

    def body(start):
        raise RetryAfter("30min", give_up_after="24h") from ConnectionError("no route")

    with simulate(body=body) as simulation:
        task_id = simulation.send(job.s())
        simulation.run("1h")
        assert simulation.throttler.explain(task_id).pause.reason == "ConnectionError: no route"
        simulation.run()
        assert simulation.throttler.status("api")[0].totals["exhausted"] == 1
    assert len(simulation.starts) > 45
    assert times(simulation)[-1] == pytest.approx(24 * HOUR, abs=HOUR / 2)


def test_a_job_that_was_given_up_can_be_replayed(task, simulate):
    job = task(LeakyBucket("1/s", name="api"))

    def body(start):
        if start.at < HOUR:
            raise RetryAfter(backoff="10s", max_deliveries=2)

    with simulate(body=body) as simulation:
        task_id = simulation.send(job.s())
        simulation.run(HOUR)
        assert [each.task_id for each in simulation.throttler.failed("api")] == [task_id]
        assert simulation.throttler.replay() == 1
        simulation.run()
    assert times(simulation) == pytest.approx([0, 10, 30, HOUR], abs=0.1)


def test_a_back_off_doubles(task, simulate):
    job = task(LeakyBucket("100/s"))

    def body(start):
        if current_job().deliveries < 4:
            raise RetryAfter(backoff=10)

    with simulate(body=body) as simulation:
        simulation.send(job.s())
        simulation.run()
    assert times(simulation) == [0, 10, 30, 70]


def test_an_error_fails_the_job_and_slows_a_rule_that_lists_it(task, simulate):
    job = task(LeakyBucket("1/s", adapt=Adapt(on=TimeoutError), name="api"))

    def body(start):
        raise TimeoutError

    with simulate(body=body) as simulation:
        for _ in range(5):
            simulation.send(job.s())
        simulation.run()
        [status] = simulation.throttler.status("api")
    assert (status.totals["failed"], status.limit_per_second < 0.09) == (5, True)


def test_settle_and_follow_reach_the_store(task, simulate):
    units, calls = SlidingLog("10/min", cost=5, margin=0), SlidingLog("100/h", margin=0)
    job = task(units, calls)

    def body(start):
        units.settle(1)
        if len(simulation.starts) == 4:
            calls.follow(remaining=0, resets_in=20)

    with simulate(body=body, slots=1, runtime=1) as simulation:
        for _ in range(7):
            simulation.send(job.s())
        simulation.run()
    assert times(simulation) == [0, 1, 2, 3, 24, 25, 60]


def test_it_knows_the_chosen_key(task, simulate):
    region, chosen = AnyOf("us", "eu", in_order=True), []
    job = task(LeakyBucket("1/s", key=region))

    def body(start):
        chosen.append(region.chosen)
        if region.chosen == "us":
            raise RetryAfter(60)

    with simulate(body=body) as simulation:
        simulation.send(job.s())
        simulation.run()
    assert (chosen, times(simulation)) == (["us", "eu"], [0, 0])


def test_a_failed_assertion_fails_the_test(task, simulate):
    job = task("1/s")

    def body(start):
        assert start.args == ("ann",), "another user"

    with simulate(body=body) as simulation:
        simulation.send(job.s("bob"))
        with pytest.raises(AssertionError, match="another user"):
            simulation.run()


async def coroutine(start):
    pass


@pytest.mark.parametrize("body", ["text", coroutine, lambda: None])
def test_it_is_a_plain_function_of_a_start(simulate, body):
    with pytest.raises(InvalidRule, match="plain function"):
        simulate(body=body)


@pytest.mark.parametrize("years", [4, 10])
def test_run_reaches_starts_that_are_years_off(task, simulate, years):
    slow, late = task(f"1/{years * 365}d"), task("1/s", name="late")
    with simulate() as simulation:
        for signature in (slow.s(), slow.s(), slow.s(), late.s().set(countdown=years * YEAR / 2)):
            simulation.send(signature)
        simulation.run()
    expected = [0, years / 2, years, 2 * years]
    assert [at / YEAR for at in times(simulation)] == pytest.approx(expected)

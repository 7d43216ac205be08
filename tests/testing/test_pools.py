"""`AnyOf` in an app's own tests."""

import pytest

from throttle import AnyOf, InvalidJob, LeakyBucket, RetryAfter, TokenBucket
from throttle.testing import Charge, charges

REGION = AnyOf("us", "eu", "ap")
SIZES = {"us": ("1/s", 5), "eu": ("1/s", 50), "ap": ("1/s", 20)}


def test_charges_are_under_the_first_key_that_the_job_fits(task):
    job = task(TokenBucket("1/s", burst=99, key=REGION, limits=SIZES, cost="cost", name="api"))
    assert charges(job.s(1, 5)) == [Charge("api", "us", 5, "1/s, burst 5")]
    assert charges(job.s(1, 6)) == [Charge("api", "eu", 6, "1/s, burst 50")]
    with pytest.raises(InvalidJob, match="at most 50"):
        charges(job.s(1, 51))


def test_a_simulation_refuses_a_job_that_fits_no_key(task, simulate):
    job = task(TokenBucket("1/s", burst=99, key=REGION, limits=SIZES, cost="cost"))
    with simulate() as simulation, pytest.raises(InvalidJob, match="at most 50"):
        simulation.send(job.s(1, 51))


def test_a_simulation_runs_at_the_sum_of_the_limits(task, simulate):
    job = task(LeakyBucket("2/s", key=REGION, limits={"ap": "1/s"}, margin=0))
    with simulate() as simulation:
        for number in range(20):
            simulation.send(job.s(number))
        simulation.run()
    assert simulation.starts[-1].at == pytest.approx(3.5)


def test_a_simulated_body_sees_its_key_and_may_refuse_it(task, simulate):
    job, tries = task(LeakyBucket("10/s", key=REGION, margin=0)), []

    def body(start):
        tries.append((round(start.at), REGION.chosen))
        if start.at < 2:
            raise RetryAfter

    with simulate(body=body) as simulation:
        simulation.send(job.s())
        simulation.run()
    assert tries == [*((at, key) for at in (0, 1) for key in ("us", "eu", "ap")), (3, "us")]

"""What callers of `acquire` and `spend` add to a status's outlook for the held jobs."""

from math import inf

import pytest

from throttle import LeakyBucket
from throttle.store.poll import Pause


def test_callers_that_wait_are_no_growth_of_the_backlog(world):
    rule = LeakyBucket("1/min", name="api")
    world.task("t", rule)
    world.send("t", 3)
    for _ in range(6):
        world.run(1)
        world.wait_in_acquire(rule)
    world.run(1)
    status = world.status("api")
    assert (status.held, status.callers, status.growth) == (2, 6, 0)
    assert (status.totals["arrived"], status.totals["started"]) == (9, 1)


@pytest.mark.parametrize("refusals", [0, 4])
def test_a_caller_reports_its_success_only_during_a_run_of_refusals(world, refusals):
    rule = LeakyBucket("5/s", name="api")
    world.task("t", rule)
    job = world.send("t", duration=inf)
    for _ in range(refusals):
        world.finish(job, "deferred", Pause(1))
        world.run(2)
    world.run(1)
    world.control("pause", "t", duration=60)
    world.send("t")
    assert (world.status("api").drain_reason == "failing") == bool(refusals)
    caller = world.caller(rule)
    assert caller.ask(0, 0) is None
    assert caller.must_finish == bool(refusals)
    caller.finish()
    assert world.status("api").drain_reason is None

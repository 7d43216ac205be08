"""A start counts its job's cost, also while a stale permit has been refunded."""

from math import inf

import pytest

from throttle import LeakyBucket
from throttle.store.permits import regrant_job


@pytest.mark.parametrize("cost", [1, 5])
@pytest.mark.parametrize("goes_on", [True, False], ids=["granted again", "handed back"])
@pytest.mark.parametrize("is_reported_first", [True, False])
def test_the_units_follow_the_starts(world, cost, goes_on, is_reported_first):
    def regrant():
        return regrant_job(world.store, world.worker.session.id, job.token, "send")[0]

    def report_start():
        world.worker.report.started[job.token] = False
        world.poll(world.worker)

    world.task("send", LeakyBucket("100/s", cost="cost"))
    world.send("send", cost=cost)
    world.run(0.2)
    job = world.send("send", cost=cost, duration=inf)
    if is_reported_first:
        report_start()
    world.control("pause", "send")
    assert not regrant()
    report_start()
    if goes_on:
        world.control("resume", "send")
        world.run(0.2)
        assert regrant()
    else:
        world.finish(job, "unused")
    world.run(2)

    status = world.status("send")
    assert status.totals["started"] == 1 + goes_on
    assert status.units_out == pytest.approx(cost * status.rate_out)

"""Forecasts of what `spend` has sent back, each beside what the real Lua then does."""

from math import inf

import pytest

from tests.store.test_batch_costs import COSTS, api
from tests.store.test_batches import hold
from throttle import Batch, SlidingLog
from throttle.client.targets import Directory
from throttle.store.poll import Pause


def send_back(world, rule, sizes, asked, within=0):
    """Start a batch of each size, and use up the rule. Each batch then asks for as much."""
    world.task("t", rule, batch=Batch(20, within=within))
    batches = []
    for size in sizes:
        batches.append(hold(world, size, duration=inf))
        world.run(within + 0.01)
    while world.allows(rule):
        pass
    for jobs in batches:
        world.finish(jobs[0], "deferred", Pause(0, [], costs={"api": asked}))
    world.run(5)


def comes_true(world):
    said = [world.status("api").time_to_drain, world.throttler.forecast("t").ends_in]
    said.append(world.throttler.explain([*world.jobs.values()][-1].id).starts_in)
    now = world.now
    world.run(1000)
    assert not world.status("api").held
    assert said == pytest.approx([world.times()[-1] - now] * 3, abs=0.1)


@COSTS
@pytest.mark.parametrize("later", [0, 1, 60])
@pytest.mark.parametrize(("sizes", "asked"), [([1], 30), ([4], 30), ([11], 50), ([4, 2, 3], 30)])
def test_each_batch_counts_for_what_it_asked(world, cost, sizes, asked, later):
    send_back(world, api(**cost), sizes, asked)
    for _ in range(later):
        world.send("t")
    comes_true(world)


@COSTS
def test_in_a_window(world, cost):
    send_back(world, SlidingLog("50/min", name="api", **cost), [4, 4, 4], 30)
    comes_true(world)


@pytest.mark.parametrize("later", [0, 17, 20])
def test_only_the_jobs_behind_it_wait_for_their_batch_to_fill(world, later):
    send_back(world, api(), [4], 30, within=100)
    for _ in range(later):
        world.send("t")
    comes_true(world)


@COSTS
def test_jobs_that_are_yet_to_be_sent_cost_only_their_own(world, cost):
    send_back(world, api(**cost), [4], 30)
    hold(world, 20)
    said = world.throttler.forecast("t", add=200).ends_in
    hold(world, 200)
    assert said == pytest.approx(world.throttler.forecast("t").ends_in)
    comes_true(world)


@pytest.mark.parametrize("later", [0, 1, 100])
def test_a_lone_job_lends_its_cost_to_no_others_of_a_fixed_cost(world, monkeypatch, later):
    monkeypatch.setattr(Directory, "cost_of", lambda *_: 1)  # As if the app had the task.
    rule = api()
    world.task("t", rule)
    job = world.send("t", duration=inf)
    world.run(0.01)
    while world.allows(rule):
        pass
    world.finish(job, "deferred", Pause(0, [], costs={"api": 30}))
    for _ in range(later):
        world.send("t")
    world.run(5)
    comes_true(world)

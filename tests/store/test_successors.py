"""Which new rule takes an old one's place, and what it counts as spent."""

from itertools import permutations
from math import inf

import pytest

from tests.store.test_deploys import deploy, fill, leaky, version
from throttle import Concurrency, SlidingLog, SlidingWindow, TokenBucket


@pytest.mark.parametrize("period", ["day", "week"])
@pytest.mark.parametrize("others", [[], ["100/h"]], ids=["alone", "beside another"])
@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_spent_quota_passes_to_the_rule_of_the_nearest_period(make_world, period, others, order):
    before = [*map(SlidingWindow, others), SlidingWindow("5/day")]
    world, _ = fill(make_world, *before, jobs=[{}] * 10)
    after = [leaky("10/s"), Concurrency(3), SlidingLog(f"5/{period}")]
    deploy(world, *(after[index] for index in order))
    world.run(600)
    assert len(world.started) == 5


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_rule_that_replaces_several_goes_on_from_the_one_most_like_it(make_world, order):
    before = [leaky("10/s"), SlidingWindow("100/min"), SlidingLog("5/day")]
    world = make_world(version(*(before[index] for index in order), lease=60))
    world.send_each("send", [{}] * 5, via=world.worker)
    world.run(300)  # Only the quota remembers them by now.
    deploy(world, SlidingLog("7/day", name="other"))
    world.send_each("send", [{}] * 10, via=world.workers[-1])
    world.run(600)
    assert len(world.started) == 7


@pytest.mark.parametrize(("estimate", "real"), [(50, 10), (1, 10)])
@pytest.mark.parametrize(
    ("before", "gap"),  # No gap is so long that the idle limiter is deleted.
    [
        (SlidingLog("100/day", cost="cost", name="tokens"), 50),
        (SlidingLog("100/min", cost="cost", name="tokens"), 50),
        (TokenBucket("100/min", burst=100, cost="cost", name="tokens"), 5),
    ],
    ids=repr,
)
def test_a_successor_counts_costs_as_they_were_settled(make_world, before, gap, estimate, real):
    world = make_world(version(before))
    for _ in range(4):
        [job] = world.send_each("send", [{"cost": estimate, "duration": inf}], via=world.worker)
        world.settle(job, "tokens", real)
        world.finish(job)
        world.run(gap)
    deploy(world, SlidingWindow("100/day", cost="cost", name="other"))
    world.send_each("send", [{"cost": 10}] * 10, via=world.workers[-1])
    world.run(600)
    assert len(world.started) == 10

"""Which of several new rules takes an old one's place."""

from itertools import permutations

import pytest

from tests.store.test_deploys import deploy, fill, leaky, version
from throttle import Concurrency, SlidingLog, SlidingWindow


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

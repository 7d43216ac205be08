"""Over thousands of jobs, `adapt` finds what a downstream can take, and stays near it."""

import random
from math import inf

import pytest

from tests.store.test_adaptive import answer_with, leaky, refusal
from throttle import (
    Adapt,
    Concurrency,
)


class Downstream:
    """A token bucket whose rate is hidden."""

    def __init__(self, world, capacity, retry_after=None):
        self.world, self.capacity, self.retry_after = world, capacity, retry_after
        self.tokens, self.at, self.served, self.refused = 5, 0, [], []

    def __call__(self, job):
        now = self.world.now
        self.tokens, self.at = min(5, self.tokens + (now - self.at) * self.capacity(now)), now
        if self.tokens < 1:
            self.refused.append(now)
            return refusal(job, self.retry_after)
        self.tokens -= 1
        self.served.append(now)
        return {}


@pytest.mark.parametrize(
    ("capacities", "ceiling", "retry_after", "least_used", "most_refused"),
    [
        ([20], 600, None, 0.9, 0.015),
        ([100, 50, 200], 300, None, 0.85, 0.02),
        ([20], 60, 1, 0.8, 0.02),
    ],
    ids=["steady", "halves, then doubles", "with Retry-After"],
)
def test_a_rate_finds_its_downstream(
    world, capacities, ceiling, retry_after, least_used, most_refused
):
    world.task("call", leaky(f"{ceiling}/s", adapt=True))
    each = 120 / len(capacities)
    downstream = Downstream(world, lambda now: capacities[int(now / each)], retry_after)
    answer_with(world, downstream)
    world.send("call", int(sum(capacities) * each), duration=inf)
    world.run(119.9)
    assert len(downstream.served) >= least_used * sum(capacities) * each
    assert len(downstream.refused) <= most_refused * len(downstream.served)
    assert not any(job.discard for job in world.jobs.values())


def test_stray_errors_do_not_slow_it(world):
    world.task("call", leaky("50/s", adapt=Adapt(on=OSError), name="api"))
    dice = random.Random(1)
    failure = {"outcome": "failed", "strained": ["api"]}
    answer_with(world, lambda _: failure if dice.random() < 0.01 else {})
    world.send("call", 1500, duration=inf)
    assert len(world.run(30)) >= 0.9 * 1500


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("ceiling", [30, 90])
def test_stray_refusals_do_not_slow_it(world, ceiling, seed):
    world.task("call", leaky(f"{ceiling}/s", adapt=True))
    downstream, dice = Downstream(world, lambda _: 30), random.Random(seed)
    answer_with(
        world, lambda job: downstream(job) or (refusal(job) if dice.random() < 0.02 else {})
    )
    world.send("call", 1900, duration=inf)
    world.run(60)
    assert len(downstream.served) >= 0.85 * 30 * 60
    assert len(downstream.refused) <= 0.04 * len(downstream.served)
    assert not any(job.discard for job in world.jobs.values())


@pytest.mark.parametrize(
    ("ceiling", "length", "failure"),
    [
        (60, 300, refusal),
        (60, 30, refusal),
        (180, 300, refusal),
        (60, 300, lambda job: refusal(job, 30)),
        (60, 300, lambda _: {"outcome": "failed", "strained": ["api"]}),
    ],
    ids=["5 minutes", "30 seconds", "under its ceiling", "with Retry-After", "with errors"],
)
def test_a_slow_rate_is_back_within_a_minute_of_an_outage(world, ceiling, length, failure):
    world.task("call", leaky(f"{ceiling}/min", adapt=True, name="api"))
    downstream, ends = Downstream(world, lambda _: 1), 200 + length
    answer_with(world, lambda job: failure(job) if 200 <= world.now < ends else downstream(job))
    world.send("call", 900, duration=inf)
    world.run(ends + 300)
    answered = [time for time in downstream.served if time >= ends]
    assert sum(time < answered[0] + 60 for time in answered) >= 0.8 * 60


def test_a_downstream_that_comes_back_weaker_is_not_overrun(world):
    world.task("call", leaky("150/s", adapt=True))
    downstream = Downstream(world, lambda now: 50 if now < 10 else 5)
    answer_with(world, lambda job: refusal(job) if 10 <= world.now < 20 else downstream(job))
    world.send("call", 1200, duration=inf)
    world.run(140)
    assert sum(time >= 40 for time in downstream.served) >= 0.85 * 500
    assert sum(time >= 40 for time in downstream.refused) <= 0.03 * 500


def test_concurrency_settles_below_where_jobs_turn_slow(world):
    world.task("query", Concurrency(30, adapt=Adapt(slower_than=1), name="db"))
    slow = []

    def reply(_):
        slow.append(1000 - world.worker.slots > 10)
        return {"strained": ["db"] if slow[-1] else []}

    answer_with(world, reply, latency=0.1)
    world.send("query", 4000, duration=inf)
    assert len(world.run(40)) >= 0.85 * 4000
    assert sum(slow) <= 0.06 * len(slow)

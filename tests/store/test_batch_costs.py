"""A batch that has gone back for what it could not `spend`, and batches that outgrow a key."""

from math import inf

import pytest

from tests.store.test_batches import hold
from tests.store.test_pools import Regions
from throttle import AnyOf, Batch, TokenBucket
from throttle.store.poll import Pause

COSTS = pytest.mark.parametrize("cost", [{}, {"cost": 1}], ids=["calls", "summed"])


@pytest.fixture
def world(shared_redis):
    world = Regions(shared_redis.url)
    yield world
    assert world.faults() == []


def api(**options):
    return TokenBucket("1/s", **{"burst": 50, "name": "api", "margin": 0, **options})


def regions(**options):
    key = AnyOf("small", "large", in_order=True)
    return api(key=key, limits={"small": ("1/s", 10)}, **options)


def ask_for(world, job, cost):
    pause = Pause(0, [], costs={"api": cost})
    super(Regions, world).finish(job, "deferred", pause)
    world.run(0.01)


def send_back_a_batch(world, cost):
    """It asks for 30 of a bucket that is empty."""
    world.task("t", api(**cost), batch=Batch(10))
    jobs = hold(world, 4, duration=inf)
    world.run(0.01)
    assert world.allows(api(cost=46 if cost else 49))
    ask_for(world, jobs[0], 30)
    return jobs


@COSTS
def test_a_batch_waits_in_its_line_for_what_it_could_not_spend_and_does_not_grow(world, cost):
    jobs = send_back_a_batch(world, cost)
    later = world.send("t")
    world.run(60)
    assert world.calls == [jobs, jobs, [later]]
    assert jobs[0].starts == pytest.approx([0, 30])


@COSTS
def test_explain_names_the_rule_that_it_waits_for(world, cost):
    jobs = send_back_a_batch(world, cost)
    world.run(5)
    for job, wait in {**dict.fromkeys(jobs, 25), world.send("t"): 26}.items():
        found = world.throttler.explain(job.id)
        assert (found.reason, found.rule, round(found.starts_in)) == ("limit", "api", wait)


@COSTS
@pytest.mark.parametrize("count", [1, 4])
def test_a_batch_that_asks_too_much_of_its_key_gets_one_that_can_take_it(world, cost, count):
    world.task("t", regions(**cost), batch=Batch(10))
    jobs = hold(world, count, duration=inf)
    world.run(0.01)
    ask_for(world, jobs[0], 30)
    assert (world.keys(), world.calls) == (["small", "large"], [jobs, jobs])


@COSTS
def test_it_waits_in_order_while_that_key_is_paused(world, cost):
    world.task("t", regions(**cost), batch=Batch(10))
    jobs = hold(world, 4, duration=inf)
    world.control("pause", "api", key="large")
    world.run(0.01)
    ask_for(world, jobs[0], 30)
    world.run(5)
    world.control("resume", "api", key="large")
    world.run(5)
    assert (world.keys(), world.calls) == (["small", "large"], [jobs, jobs])


@COSTS
def test_a_batch_that_no_key_can_take_is_halved_and_only_a_lone_job_is_invalid(world, cost):
    world.task("t", regions(**cost), batch=Batch(10))
    jobs = hold(world, 4, duration=inf)
    world.run(0.01)
    for _ in range(3):
        ask_for(world, jobs[0], 51)
    assert world.calls == [jobs, jobs[:2], jobs[2:], jobs[:1], jobs[1:2]]
    assert [job.discard and job.discard.reason for job in jobs] == ["invalid", None, None, None]


def test_costs_that_add_up_to_the_burst_fit_every_key(world):
    world.task("t", api(key=AnyOf("us", "eu"), burst=3, cost=0.1), batch=Batch(100))
    hold(world, 60)
    world.run(0.1)
    assert (world.keys(), [len(call) for call in world.calls]) == (["us", "eu"], [30, 30])

"""Scheduling stays cheap and wastes no allowance, over thousands of lines or many starts."""

import random
from collections import Counter

import pytest

from tests.store.test_scheduling import leaky, log
from tests.support.world import Worker
from throttle import Concurrency

pytestmark = pytest.mark.parametrize("key", [None, "bot"], ids=["unkeyed", "one busy key"])


@pytest.fixture
def world(make_world):
    return make_world(Worker(latency=0.0002))


def commands_a_start(world, seconds):
    def count():
        return world.store.client.info("stats")["total_commands_processed"]

    before = count()
    starts = len(world.run(seconds))
    return starts, (count() - before) / starts


def test_a_start_costs_the_same_with_many_lines(make_world, key):
    def cost(lines):
        world = make_world()
        world.task("mail", leaky("100/s", "all", key), leaky("1/min", "user", "user"))
        world.send_each("mail", [{"user": user} for user in range(lines)] * 2)
        world.run(0.5)  # On a busy key, every line first parks once.
        return commands_a_start(world, 1)[1]

    assert cost(2000) < 1.2 * cost(200)


@pytest.mark.parametrize("kind", ["log", "concurrency"])
def test_two_broad_keys_do_not_shuttle_lines(world, key, kind):
    other = log("28/s", "b", "account") if kind == "log" else Concurrency(28, key="account")
    world.task("mail", leaky("30/s", "a", key), other, leaky("1/s", "user", "user"))
    world.send_each("mail", [{"user": n, "account": 0, "duration": 1} for n in range(1000)] * 2)
    world.run(5)
    starts, commands = commands_a_start(world, 10)
    assert starts >= 266
    assert commands < 600


def test_steady_arrivals_use_the_allowance(world, key):
    world.task("mail", leaky("200/s", "all", key), leaky("1/s", "user", "user"))
    chance = random.Random(0)
    for user in range(600):
        world.send("mail", user=user)
        world.run(chance.expovariate(400))
    assert 190 <= len(world.started) / world.now <= 201


@pytest.mark.parametrize(
    "other", [leaky("50/s", "b"), log("3/15s", "b"), leaky("1/15s", "b")], ids=repr
)
def test_a_long_block_elsewhere_wastes_no_allowance(world, key, other):
    shared = leaky("10/s", "a", key)
    world.task("free", shared)
    world.task("rival", other)
    world.task("blocked", shared, other)
    if "50/s" in repr(other):
        world.control("pause", "b", duration=15)
    world.send("free", 600)
    world.send("rival", 20)
    world.send("blocked", 20)
    tasks = Counter(job.task for job in world.run(60))
    assert tasks["blocked"]
    assert tasks["free"] + tasks["blocked"] >= 590

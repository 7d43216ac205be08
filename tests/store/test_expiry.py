"""Limiters have no TTL for Redis to evict them by, and leave all the same when they are idle."""

import pytest

from harness.redis_server import RedisServer
from tests.support.world import Worker, World
from throttle import Concurrency, FixedWindow, LeakyBucket, SlidingLog, SlidingWindow, TokenBucket


def limiters(world):
    return [key for key in world.stored_keys() if key.startswith(("limiter:", "log:", "expiries"))]


@pytest.mark.parametrize("kind", [FixedWindow, SlidingLog, SlidingWindow])
def test_a_volatile_policy_lifts_no_limit(tmp_path, kind):
    with RedisServer(tmp_path, "--maxmemory-policy", "volatile-lru") as server:
        world = World(server.url)
        world.task("send", kind("5/day"))
        world.send("send", 10)
        client = world.store.client
        for most in 1, 0:  # It evicts all that it may.
            client.config_set("maxmemory", most)
        assert client.info()["evicted_keys"]
        world.send("send")
        world.run(3600)
        assert len(world.started) == 5


@pytest.mark.parametrize(
    "rule",
    [
        LeakyBucket("1/min", key="user"),
        TokenBucket("1/min", burst=2, key="user"),
        FixedWindow("1/min", key="user"),
        SlidingLog("1/min", key="user"),
        Concurrency(1, key="user"),
    ],
    ids=repr,
)
def test_idle_limiters_leave_and_no_sooner(make_world, rule):
    world = make_world(Worker(lease=60))
    world.task("send", rule)
    world.send_each("send", [{"user": n, "duration": 55} for n in range(200)])
    world.run(50)
    assert sum(key.startswith("limiter:") for key in limiters(world)) == 200
    world.run(40)
    assert limiters(world) == []


def test_callers_clear_up_with_no_worker(world):
    rule = SlidingLog("1/s", key="user", name="api")
    world.stop(world.worker)
    for user in range(600):
        assert world.allows(rule, user=user)
        world.run(0.1)
    assert len(limiters(world)) < 2 * 70


def test_a_size_lasts_for_as_long_as_jobs_wait(make_world):
    world = make_world(Worker(lease=6 * 3600))
    world.task("sync", LeakyBucket("1/min", key="user", sized_by="plan", name="api"))
    world.control("pause", "api")
    world.send("sync", 5, plan="10/s")
    world.run(3 * 86400)
    world.control("resume", "api")
    assert len(world.run(1)) == 5
    world.run(2 * 3600)
    assert limiters(world) == []

"""Whichever keys are evicted or spoilt, the store recovers."""

import random

import pytest

from tests.store.stories import LEASE, QUEUES, Story
from tests.store.test_damage import backlog, evict
from tests.support.world import Worker
from throttle.store.admin import integrity

GARBAGE = b"garbage"
OF_ONE_LANE = {
    "lane",
    "line",
    "heads",
    "names",
    "keys",
    "turns",
    "blocked_lines",
    "blocks",
    "wakes",
    "shares",
}


def family(key):
    return key.partition(":")[0]


def test_each_family_of_keys_may_be_evicted(make_world, shared_redis):
    families = sorted({family(key) for key in backlog(make_world).stored_keys()})
    assert len(families) > 25
    for name in families:
        shared_redis.client.flushall()  # A repair scans all keys.
        world = backlog(make_world)
        evict(world, [key for key in world.stored_keys() if family(key) == name])
        new = [world.send("a", user=0, weight=1), world.send("b", n=100)]
        world.run(120)
        unstarted = [job for job in world.jobs.values() if not job.starts]
        assert world.faults() == [], name
        assert all(job.starts for job in new), name
        assert {(each.held, each.running) for each in world.throttler.status()} == {(0, 0)}, name
        if name == "jobs":
            lost = sum(world.status(rule).totals["lost"] for rule in ("keyed", "db"))
            assert lost == len(unstarted) > 50
            assert any(f"{lost} held jobs were lost" in notice for notice in world.notices)
        else:
            assert unstarted == [], name


def spoil_values(client, key):
    kind = client.type(key)
    if kind == b"string":
        client.set(key, GARBAGE)
    elif kind == b"hash":
        client.hset(key, mapping=dict.fromkeys(set(client.hkeys(key)) - {b"format"}, GARBAGE))
    elif kind == b"list":
        client.lset(key, 0, GARBAGE)
    elif kind == b"set":
        client.sadd(key, GARBAGE)
    else:
        client.zadd(key, {GARBAGE: 1})


def change_type(client, key):
    was_list = client.type(key) == b"list"
    client.delete(key)
    (client.set if was_list else client.rpush)(key, GARBAGE)


def delete(client, key):
    client.delete(key)


def spoil_one(make_world, place, spoil):
    world = backlog(make_world, 8)
    key = world.stored_keys()[place]  # Its name may have a worker's id.
    spoil(world.store.client, world.store.prefix + key)
    world.task("other", "1/s")
    new = [world.send("a", user=0, weight=1), world.send("b", n=100)]
    other = world.send_each("other", [{}] * 2)
    world.run(10)
    assert all(job.starts for job in other), key
    if family(key) in OF_ONE_LANE:
        assert all("in one of its lanes" in notice for notice in world.notices), key
    lost = integrity.repair(world.store)
    if family(key) in ("paused", "overrides"):
        world.control("resume", "keyed", keys=True)
        world.control("resume", "keyed")
    world.run(20)
    assert world.faults() == [], key
    unstarted = [job for job in world.jobs.values() if not job.starts]
    assert all(job.starts for job in new), key
    assert (unstarted == [] and lost == 0) or family(key) in ("jobs", "leases"), key
    if family(key) != "leases":
        assert max(len(job.starts) for job in world.jobs.values()) == 1, key


@pytest.mark.timeout(600)
@pytest.mark.parametrize("spoil", [delete, change_type, spoil_values])
def test_each_key_may_be_spoilt(make_world, shared_redis, spoil):
    """Another task goes on with no operator, and after a repair, so does everything."""
    for place in range(len(backlog(make_world, 8).stored_keys())):
        shared_redis.client.flushall()
        spoil_one(make_world, place, spoil)


@pytest.mark.parametrize("seed", range(10))
def test_new_work_runs_after_random_evictions(shared_redis, seed):
    shared_redis.client.flushall()
    story = Story(shared_redis.url, seed)
    for _ in range(25):
        story.step()
    keys = story.stored_keys()
    evict(story, random.Random(seed).sample(keys, len(keys) // 3))
    story.wake()
    story.run(60)
    newest = story.workers[-1].plans
    for worker in story.workers:  # While two versions disagree, a costly job may have to wait.
        if worker.plans != newest:
            worker.dies_at = min(worker.dies_at, story.now)
    for queue in QUEUES:  # The newest version's worker may have retired.
        if not any(story.is_alive(each) and each.queue == queue for each in story.workers):
            story.add(Worker(queue, newest, lease=LEASE))
    known = set(story.jobs.values())
    for _ in range(5):
        story.arrive()
    story.end()
    assert set(story.unfinished()) <= known
    assert {(each.held, each.running) for each in story.throttler.status()} <= {(0, 0)}
    integrity.repair(story.store)  # For what no job would ever meet.
    assert story.faults() == []

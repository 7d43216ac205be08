"""After an eviction, what was evicted is lost and counted, and all else runs with no operator."""

import random
from math import inf

import pytest

from tests.store.stories import LEASE, QUEUES, Story
from tests.support.world import Worker, make_plan
from throttle import Concurrency, FixedWindow, LeakyBucket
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


def backlog(make_world, each=30):
    """Jobs of two tasks wait in every way that a job can, and two run."""
    world = make_world(Worker(lease=6))
    keyed = LeakyBucket("1/s", key="user", name="keyed", max_waiting=100)
    world.task("a", keyed, "5/s", fair_by="group", weight="weight")
    world.task("b", Concurrency(2, name="db"), unique="n")
    world.send_each("a", [{"user": n % 3, "group": n % 2, "weight": 1} for n in range(each)])
    world.send_each("b", [{"n": n, "duration": 1, "priority": n % 2} for n in range(each)])
    world.send("b", n=99, eta=5, expires=500, tags=["t"])
    world.control("override", "keyed", "2/s", key=1)
    world.control("pause", "keyed", key=2, duration=3)
    world.run(0.7)
    return world


def evict(world, keys):
    world.store.client.delete(*(world.store.prefix + key for key in keys))


def family(key):
    return key.partition(":")[0]


def test_each_family_of_keys_may_be_evicted(make_world):
    families = sorted({family(key) for key in backlog(make_world).stored_keys()})
    assert len(families) > 25
    for name in families:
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


def test_an_override_that_outlives_its_rule_does_not_apply_to_another_kind(world):
    world.task("send", LeakyBucket("1/s", name="quota"))
    world.control("override", "quota", "20/s")
    world.stop(world.worker)
    evict(world, ["rule:quota"])
    integrity.repair(world.store)
    world.plans["send"] = make_plan("send", FixedWindow("2/h", name="quota"))
    worker = world.add(Worker())
    world.send_each("send", [{}] * 5, worker)
    world.run(10)
    assert (len(world.started), world.notices[1:]) == (2, [])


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
def test_each_key_may_be_spoilt(make_world, spoil):
    """Another task goes on with no operator, and after a repair, so does everything."""
    for place in range(len(backlog(make_world, 8).stored_keys())):
        spoil_one(make_world, place, spoil)


@pytest.mark.parametrize("seed", range(10))
def test_new_work_runs_after_random_evictions(shared_redis, seed):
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


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (("HINCRBY", "rule:db", "held", 3), "db counts 32 held jobs, and has 29"),
        (("HINCRBY", "rule:db", "running", 1), "db counts 3 running jobs, and has 2 leases"),
        (("DEL", "ids"), "a job cannot be found by its task id"),
        (("DEL", "schedule:q"), "a lane is not in the schedule"),
        (("DEL", "owners"), "leases have no owner"),
        (("ZINCRBY", "waiting:db", 5, "*"), "db counts 33 waiting jobs, and has 28"),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
def test_the_check_names_a_fault_and_repair_mends_it(make_world, command, fault):
    world = backlog(make_world)
    assert world.faults() == []
    name, key, *arguments = command
    world.store.client.execute_command(name, world.store.prefix + key, *arguments)
    assert any(each.startswith(fault) for each in world.faults())
    assert integrity.repair(world.store) == (3 if "held" in arguments else 0)
    world.run(0.01)
    assert world.faults() == []
    world.run(120)
    assert all(len(job.starts) >= 1 for job in world.jobs.values())


def test_a_repair_keeps_each_lines_order_and_running_jobs_permits(world):
    world.task("send", Concurrency(1, key="user"))
    first = world.send("send", duration=inf)
    jobs = world.send_each("send", [{}] * 120)
    integrity.repair(world.store)
    assert world.run(5) == []
    world.finish(first)
    world.run(1)
    assert world.started == [first, *jobs]


def test_a_repair_keeps_the_turns_of_lines_and_the_shares_of_weights(make_world):
    def order(is_repaired):
        world = make_world()
        world.task("send", "1/s", LeakyBucket("1/9s", key="user"), fair_by="group", weight="weight")
        dice = random.Random(1)
        groups = [dice.randrange(4) for _ in range(60)]
        jobs = [{"user": dice.randrange(15), "group": n, "weight": n + 1} for n in groups]
        world.send_each("send", jobs)
        world.run(6.5)
        if is_repaired:
            integrity.repair(world.store)
        return [job.id for job in world.run(200)]

    assert order(is_repaired=True) == order(is_repaired=False)

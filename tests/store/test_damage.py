"""After an eviction, what was evicted is lost and counted, and all else runs with no operator."""

import random
from math import inf

import pytest

from tests.support.world import Worker, make_plan
from throttle import Concurrency, FixedWindow, LeakyBucket
from throttle.store.admin import integrity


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

"""What a call costs does not grow with blocked work, or with the size of messages."""

from collections import Counter
from dataclasses import replace
from math import inf

import pytest

from tests.support.world import Worker, World, make_plan
from throttle import Concurrency, Host, LeakyBucket
from throttle.store.permits import regrant_job


def calls(server, command=None):
    stats = server.client.info("commandstats")
    return sum(each["calls"] for name, each in stats.items() if command in (None, name[8:]))


def fleet(server, plans):
    return World(server.url, Worker(plans={plan.task: plan for plan in plans}))


@pytest.mark.parametrize("key", [None, "user"])
def test_blocked_lanes_cost_nothing(fresh_redis, key):
    def cost(blocked):
        names = [f"slow{n}" for n in range(blocked)]
        slow = [make_plan(name, LeakyBucket("1/h", key=key)) for name in names]
        world = fleet(fresh_redis, [*slow, make_plan("fast", LeakyBucket("100/s", margin=0))])
        for name in names:
            jobs = [{"priority": n} for n in (0, *range(10 if blocked > 3 else 1))]
            world.send_each(name, jobs, world.worker)
        world.run(10)
        idle = calls(fresh_redis, "evalsha")
        world.run(60)
        assert calls(fresh_redis, "evalsha") == idle
        world.send_each("fast", [{}] * 200, world.worker)
        before = calls(fresh_redis)
        assert len(world.run(1)) == 100
        return calls(fresh_redis) - before

    assert cost(300) <= 1.1 * cost(3)


@pytest.mark.parametrize("key", [None, "user"])
def test_many_tasks_share_one_rule_at_its_pace(fresh_redis, key):
    rule = LeakyBucket("100/s", key=key, margin=0, name="api")
    plans = [make_plan(f"task{n}", rule) for n in range(300)]
    world = fleet(fresh_redis, plans)
    for plan in plans:
        world.send_each(plan.task, [{}] * 4, world.worker)
    world.run(1)
    before = calls(fresh_redis)
    started = world.run(6)
    assert len(started) >= 598
    assert max(Counter(job.task for job in started).values()) <= 3
    assert calls(fresh_redis) - before < 250 * len(started)  # Fewer than one for each task.


def test_a_full_machine_skips_its_lanes_at_once(fresh_redis):
    machine = Concurrency(1, key=Host(), name="machine")
    plans = [make_plan(f"render{n}", machine) for n in range(300)]
    world = fleet(fresh_redis, [*plans, make_plan("fast", LeakyBucket("100/s", margin=0))])
    for plan in plans:
        world.send_each(plan.task, [{"duration": inf}] * 2, world.worker)
    world.send_each("fast", [{"priority": 5}] * 100, world.worker)
    before = calls(fresh_redis)
    world.run(10)
    assert Counter(job.task == "fast" for job in world.started) == {True: 100, False: 1}
    assert calls(fresh_redis) - before < 100 * 100

    world.add(Worker(plans=world.worker.plans, host="another"))
    for _ in range(598):
        world.finish(world.started[-1])
    assert len(world.started) == 700
    assert len({job.task for job in world.started[101:400]}) == 299  # They took turns.


@pytest.mark.parametrize("outcome", ["succeeded", "unused"])
def test_a_large_jobs_grant_changes_without_its_message(fresh_redis, outcome):
    world, size = World(fresh_redis.url), 2**20
    world.task("send", LeakyBucket("100/s"), Concurrency(9, name="db"))
    job, new = world._make("send", None, duration=inf)
    world.poll(world.worker, [replace(new, message=new.message + b" " * size)])
    world.run(1)
    with fresh_redis.client.monitor() as monitor:
        world.worker.report.started[job.token] = True
        world.poll(world.worker)
        assert regrant_job(world.store, world.worker.session.id, job.token, "send")[0]
        world.settle(job, "db", 4)
        world.store.client.echo("end")
        while (words := monitor.next_command()["command"].split(" "))[0] != "ECHO":
            assert sum(map(len, words)) < 2000
            assert not any(":message:" in word for word in words)
    world.send("send", 9, duration=inf)
    assert len(world.run(1)) == 9 - 4
    world.control("pause", "send")
    world.finish(job, outcome)
    world.control("resume", "send")
    world.run(1)
    assert (world.status("db").running, world.faults()) == (9, [])


def test_a_call_handles_about_a_megabyte_of_messages(fresh_redis, monkeypatch):
    world, size = World(fresh_redis.url), 300_000
    world.task("send", "1000000/s")
    world.control("pause", "send")
    for _ in range(20):
        _, new = world._make("send", None)
        world.poll(world.worker, [replace(new, message=new.message + b" " * size)])
    run, largest = world.store.run, []

    def measure(*arguments, **options):
        reply = run(*arguments, **options)
        largest.append(sum(map(len, reply)) if isinstance(reply, list) else len(reply))
        return reply

    monkeypatch.setattr(world.store, "run", measure)
    assert len(world.throttler.jobs("send")) == 20
    for job in list(world.jobs.values())[:2]:
        assert world.throttler.explain(job.id)
    world.control("resume", "send")
    assert len(world.run(1)) == 20
    assert size < max(largest) < 2**20 + size + 10_000

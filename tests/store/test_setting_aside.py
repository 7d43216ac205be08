"""What a call cannot deal with is set aside and reported, and all other work goes on."""

from math import inf

import pytest

from tests.store.sabotage import patch_script
from tests.support.world import Worker
from throttle import Concurrency, LeakyBucket, SlidingLog
from throttle.store.admin import integrity
from throttle.store.connection import script
from throttle.store.connection.script import StoreRepairing

GARBAGE = b"\xff\xc1 garbage"


def command(world, name, key, *arguments):
    return world.store.client.execute_command(name, world.store.prefix + key, *arguments)


def key_of(world, start):
    return next(key for key in world.stored_keys() if key.startswith(start))


def aside(world):
    return "\n".join(integrity.set_aside(world.store))


def set_timer(world, member):
    command(world, "ZADD", "timers", 1, member)
    command(world, "HSET", "meta", "timers_at", 0)


@pytest.fixture
def bug(monkeypatch, shared_redis):
    """Put an error at the head of a Lua function, under a condition. `bug.fix()` takes it out."""

    def plant(head, condition):
        wrong = f"{head} if {condition} then error('planted') end"
        patch_script(monkeypatch, shared_redis, head, wrong)

    plant.fix = monkeypatch.undo
    return plant


@pytest.mark.parametrize("member", ["comet 1", "comet", GARBAGE, "override x"])
def test_a_timer_that_fails_is_set_aside_and_leases_are_renewed(make_world, caplog, member):
    world = make_world(Worker(lease=6), Worker(lease=6))
    world.task("send", "1/s")
    running = world.send("send", duration=inf)
    jobs = world.send_each("send", [{}] * 3)
    set_timer(world, member)
    assert world.run(30) == jobs
    assert len(running.starts) == 1
    assert "a timer of the kind" in aside(world)
    assert world.faults() == integrity.set_aside(world.store)
    [logged] = caplog.messages
    assert "lua/dispatch/upkeep.lua:" in logged or "lua/limits/" in logged
    assert "check --repair" in logged


def test_a_deep_check_finds_a_timer_that_no_worker_has_met(world):
    set_timer(world, "comet 1")
    assert world.faults() == ["a timer is of no known kind"]
    integrity.repair(world.store)
    assert world.faults() == []


def test_a_repair_keeps_a_timer_of_an_unknown_kind_for_a_while(world):
    set_timer(world, "comet 1")
    world.poll(world.worker)
    assert integrity.repair(world.store) == 0
    world.poll(world.worker)
    assert world.faults() == []
    assert command(world, "GET", key_of(world, "unreadable:")) == b"comet 1"
    assert command(world, "TTL", key_of(world, "unreadable:")) > 86400


@pytest.mark.parametrize("spoil", [lambda _: GARBAGE, lambda old: old[:20], lambda _: b""])
def test_the_jobs_behind_an_unreadable_one_run_in_order(world, spoil):
    world.task("send", "1/s")
    jobs = world.send_each("send", [{}] * 5)
    second = sorted(command(world, "HKEYS", "jobs"))[1]
    spoilt = spoil(command(world, "HGET", "jobs", second))
    command(world, "HSET", "jobs", second, spoilt)
    world.run(10)
    assert world.started == [*jobs[:2], *jobs[3:]]
    assert aside(world).startswith("a held job has been set aside")
    assert command(world, "GET", key_of(world, "unreadable:")) == spoilt
    assert integrity.repair(world.store) == 1
    assert (world.faults(), world.status("send").held) == ([], 0)


def test_a_job_that_meets_a_bug_is_set_aside_and_a_repair_brings_it_back(world, bug):
    world.task("send", "1/s")
    jobs = world.send_each("send", [{}] * 5)
    bug("function backlog.pop(job)", "job.task_id == 'j2'")
    world.run(10)
    assert world.started == [*jobs[:2], *jobs[3:]]
    assert "planted" in aside(world)
    bug.fix()
    assert integrity.repair(world.store) == 0
    world.wake()
    assert (world.run(1), world.faults()) == ([jobs[2]], [])


def test_a_lane_that_no_rebuild_helps_stays_closed_until_a_repair(world, bug, monkeypatch):
    monkeypatch.setattr(script, "REBUILD_PATIENCE", 60)
    world.task("bad", "1/s")
    world.task("good", "1/s")
    bad, good = world.send_each("bad", [{}] * 20), world.send_each("good", [{}] * 5)
    bug("function backlog.pop(job)", "job.lane.task == 'bad'")
    assert world.run(10) == good[1:]
    bad.append(world.send("bad"))
    assert "a lane of the task bad" in aside(world)
    assert world.status("bad").held > 0
    bug.fix()
    assert integrity.repair(world.store) == 0
    world.wake()
    assert (world.run(30), world.faults()) == (bad[1:], [])


def test_a_new_job_that_meets_a_bug_is_kept_and_the_others_of_its_poll_run(world, bug):
    world.task("send", "1/s")
    bug("function intake.take(job, arrival, round)", "job.task_id == 'j1'")
    jobs = world.send_each("send", [{}] * 4)
    world.run(10)
    assert world.started == [jobs[0], *jobs[2:]]
    assert "the new job j1" in aside(world)
    bug.fix()
    integrity.repair(world.store)
    world.wake()
    assert (world.run(1), world.faults()) == ([jobs[1]], [])
    assert world.status("send").totals["arrived"] == 4


@pytest.mark.parametrize(("outcome", "runs"), [("succeeded", 1), ("rejected", 2)])
def test_a_report_that_meets_a_bug_keeps_its_permit_until_a_repair(world, bug, outcome, runs):
    world.task("send", Concurrency(1))
    world.task("other", "1/s")
    first, second = world.send("send", duration=inf), world.send("send")
    others = world.send_each("other", [{}] * 3)
    bug("function leases.close(owner, token, lease, is_retried)", f"token == '{first.token}'")
    first.duration = 0
    world.finish(first, outcome)
    assert world.run(10) == others[1:]
    assert "the end of a lease" in aside(world)
    bug.fix()
    integrity.repair(world.store)
    world.wake()
    world.run(1)
    assert (len(first.starts), len(second.starts), world.faults()) == (runs, 1, [])


def test_a_dead_worker_that_meets_a_bug_keeps_its_job_until_a_repair(make_world, bug):
    world = make_world(Worker(lease=6, dies_at=1), Worker(lease=6))
    world.task("send", "1/s")
    job = world.send("send", duration=inf)
    others = world.send_each("send", [{}] * 20)
    bug("function owners.dismiss(id)", "true")
    assert world.run(30) == others
    assert "has gone" in aside(world)
    bug.fix()
    integrity.repair(world.store)
    assert (world.run(10), world.faults()) == ([job], [])


@pytest.mark.parametrize(
    "head", ["function expiry.sweep(most)", "function audit.run()", "function elections.step()"]
)
def test_a_routine_that_meets_a_bug_is_left_out_and_logged_once(world, bug, caplog, head):
    world.task("send", "1/s")
    jobs = world.send_each("send", [{}] * 5)
    bug(head, "true")
    world.run(10)
    assert world.started == jobs
    assert len(integrity.set_aside(world.store)) == len(caplog.messages) == 1


def test_an_unreadable_lease_keeps_its_permit_until_a_repair(make_world):
    world = make_world(Worker(lease=6))
    world.task("send", Concurrency(1))
    first, second = world.send("send", duration=inf), world.send("send")
    command(world, "HSET", key_of(world, "leases:"), first.token, GARBAGE)
    world.finish(first)
    assert world.run(10) == []
    assert aside(world).startswith("a lease")
    integrity.repair(world.store)
    assert (world.run(2), world.faults()) == ([second], [])


def test_the_key_of_an_unreadable_limiter_waits_out_its_period(world):
    world.task("send", SlidingLog("2/10s", key="user", margin=0, name="api"))
    ann, bob = (world.send_each("send", [{"user": user}] * 4) for user in ("ann", "bob"))
    world.run(5)
    command(world, "SET", key_of(world, "limiter:api|ann"), GARBAGE)
    ann.append(world.send("send", user="ann"))
    world.run(60)
    assert [job.started_at for job in bob] == [0, 0, 10, 10]
    assert [job.started_at for job in ann] == [0, 0, 15, 15, 25]
    assert "a limiter of the rule api" in aside(world)


def test_unreadable_permits_are_not_granted_again(world):
    world.task("send", Concurrency(2))
    jobs = world.send_each("send", [{"duration": inf}] * 3)
    command(world, "SET", key_of(world, "limiter:"), GARBAGE)
    world.finish(jobs[0])
    more = world.send("send", duration=inf)
    assert (world.run(10), more.starts) == ([], [])
    integrity.repair(world.store)
    world.wake()
    assert (world.run(10), world.faults()) == ([jobs[2]], [])


def test_an_unreadable_override_pauses_its_key(world):
    world.task("send", LeakyBucket("1/s", key="user", name="api"))
    world.control("override", "api", "1/h", key=1)
    command(world, "HSET", "overrides:api", *command(world, "HKEYS", "overrides:api"), GARBAGE)
    held, free = world.send("send", user=1), world.send("send", user=2)
    world.run(10)
    assert world.started == [free]
    assert "paused until you resume it" in aside(world)
    world.control("resume", "api", key=1)
    assert world.run(1) == [held]


def test_an_unreadable_limit_is_declared_again(world):
    world.task("send", LeakyBucket("1/s", margin=0, name="api"))
    world.send("send", 3)
    command(world, "HSET", "rule:api", "limit", '{"kind": "comet"}')
    world.run(10)
    assert world.times() == [0, 1, 2]
    assert "the limit of the rule api" in aside(world)


def test_the_discarded_jobs_behind_an_unreadable_one_are_told_of(world):
    world.task("send", "1/h")
    jobs = [world.send("send", expires=5) for _ in range(3)]
    command(world, "RPUSH", "discarded:q|send", GARBAGE)
    world.run(10)
    assert [job.discard.reason for job in jobs[1:]] == ["expired"] * 2
    assert aside(world).startswith("a discarded job")


def close_lane(world, task):
    """Delete a lane's one line, and let a call find that."""
    texts = command(world, "HGETALL", "lane_texts")
    [lane] = [each for each, text in texts.items() if f'"{task}"' in text.decode()]
    command(world, "DEL", f"line:{lane.decode()}||")
    world.status(task)
    assert is_rebuilding(world)


def is_rebuilding(world):
    return command(world, "HEXISTS", "meta", "rebuild")


def test_only_the_damaged_lane_waits(world):
    world.task("big", Concurrency(1, name="one"), unique="n")
    world.task("small", Concurrency(1))
    big = world.send_each("big", [{"n": n, "duration": 1 if n else inf} for n in range(1000)])
    close_lane(world, "big")

    small = world.send("small", duration=inf)
    assert small.starts
    world.finish(small)
    assert world.allows(LeakyBucket("1/s", name="outside"))
    world.control("pause", "small")
    assert world.status("big").held == 999
    late, repeat = world.send("big", n=1000), world.send("big", n=5)
    big[0].duration = 1
    world.finish(big[0], "rejected")
    assert is_rebuilding(world)
    assert world.started == [big[0], small]

    world.control("override", "one", 50)
    world.run(100)
    merged = [job for job in (big[5], repeat) if job.discard]
    assert [job.discard.reason for job in merged] == ["merged"]
    assert [job.arguments["n"] for job in world.started[2:]] == list(range(1001))
    assert late.starts
    assert world.faults() == []
    controls = ["overrides:one", "pause_notes:task|small", "paused:task|small"]
    assert world.leftovers() == [*controls, "strikes"]
    assert any("in one of its lanes" in notice for notice in world.notices)


def test_countdowns_and_expiries_of_a_closed_lane_are_carried_out_afterwards(world):
    world.task("big", Concurrency(1))
    first = world.send("big", duration=inf)
    expiring = world.send_each("big", [{"expires": 5}] * 300)
    delayed = world.send_each("big", [{"eta": 5}] * 100)
    close_lane(world, "big")
    world.skew = 10
    world.run(1)
    assert {job.discard.reason for job in expiring} == {"expired"}
    world.finish(first)
    world.run(1)
    assert (world.started[1:], world.faults()) == (delayed, [])


def test_a_deploy_goes_on_while_a_lane_is_closed(world):
    world.task("big", "1/h")
    jobs = world.send_each("big", [{}] * 1000)
    close_lane(world, "big")
    del world.plans["big"]
    world.task("new", "1/s")
    assert world.send("new").starts
    assert is_rebuilding(world)
    world.task("big", "1000/s")
    world.run(5)
    assert ([job for job in world.started if job.task == "big"], world.faults()) == (jobs, [])


def test_a_purge_waits_for_a_closed_lane(world):
    world.task("big", "1/h")
    world.send("big", 500)
    close_lane(world, "big")
    world.control("purge", "big")
    assert world.status("big").held == 0


def test_acquire_goes_on_while_the_whole_partition_is_rebuilt(make_world, monkeypatch):
    world = make_world(Worker(lease=6))
    permits = Concurrency(2, name="db")
    world.task("big", permits, "1/h")
    world.send("big", 2000, duration=inf)
    world.store.call("repair", {"action": "begin"})
    assert world.allows(LeakyBucket("1/s", name="outside"))
    world.skew = 60  # The worker cannot renew its lease meanwhile, and keeps its permit.
    assert [world.allows(permits), world.allows(permits)] == [True, False]
    assert is_rebuilding(world)
    monkeypatch.setattr(script, "REBUILD_PATIENCE", 0)
    with pytest.raises(StoreRepairing):
        world.poll(world.worker)


@pytest.mark.parametrize("family", ["heads", "line"])
def test_an_outdated_lane_that_has_lost_its_lines_is_rebuilt(world, family):
    world.task("send", "1/h")
    jobs = world.send_each("send", [{}] * 5)
    command(world, "DEL", key_of(world, f"{family}:"))
    world.task("send", LeakyBucket("1/s", key="user", name="new"))
    world.run(0.5)  # No audit is due yet.
    assert jobs[1].starts
    world.run(10)
    assert (world.started, world.faults()) == (jobs, [])

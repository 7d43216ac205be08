"""The jobs of a singleton that are never skipped wait for each other."""

from math import inf

import pytest

from tests.store.test_singletons import SINGLETON, announce_retry, rebuild, send, send_retry
from tests.support.world import Worker
from throttle import Batch, Concurrency, LeakyBucket, Unique
from throttle.store.poll import Pause
from throttle.store.wire.failures import Failure


@pytest.fixture
def world(make_world):
    made = make_world(Worker(slots=9), Worker(slots=9))
    made.task("sync", LeakyBucket("unlimited"), unique=SINGLETON)
    return made


def send_linked(world, **fields):
    """Send a job as if it were in a chain."""
    return send(world, may_merge=False, **fields)


def starts(*jobs):
    return [len(job.starts) for job in jobs]


def finish(world, job, *outcome, **details):
    world.finish(job, *outcome, **details)
    world.run(0.1)


@pytest.mark.parametrize("between", [lambda world: None, rebuild], ids=["plain", "rebuilt"])
def test_they_run_one_by_one_in_order_while_other_values_go_on(world, between):
    jobs = [send(world), send_linked(world), send_linked(world, eta=world.now), send_linked(world)]
    others = [send(world, user="bob"), *(send_linked(world, user=None) for _ in range(2))]
    assert starts(*others) == [1, 1, 1]
    for done, job in enumerate(jobs, 1):
        between(world)
        world.run(100)
        assert (starts(*jobs), world.faults()) == ([1] * done + [0] * (4 - done), [])
        finish(world, job)
        assert all(each.starts for each in jobs[: done + 1])
    for job in others:
        finish(world, job)
    assert world.leftovers() == []


def test_replayed_jobs_wait_for_each_other(world):
    jobs = []
    for _ in range(3):
        jobs.append(send(world))
        finish(world, jobs[-1], "failed", failure=Failure("rejected", "No"))
    assert world.throttler.replay("sync") == 3
    world.wake()
    world.run(1)
    for expected, job in zip(([2, 1, 1], [2, 2, 1], [2, 2, 2]), jobs, strict=True):
        assert starts(*jobs) == expected
        finish(world, job)


@pytest.mark.parametrize("between", [lambda world: None, rebuild], ids=["plain", "rebuilt"])
def test_they_wait_through_a_deferral_and_a_retry(world, between):
    def still_waits(seconds):
        between(world)
        world.run(seconds)
        return not waiting.starts

    first, waiting = send(world), send_linked(world)
    finish(world, first, "deferred", Pause(50, keep_place=False))
    assert still_waits(60)
    assert starts(first) == [2]
    announce_retry(world, first, 20)
    finish(world, first, "retried")
    assert still_waits(5)
    retry = send_retry(world, first, 20)
    assert still_waits(30)
    finish(world, retry)
    assert waiting.starts


def test_a_retry_does_not_wait_for_its_own_first_try(world):
    first, waiting = send(world), send_linked(world)
    announce_retry(world, first, 0)
    assert starts(send_retry(world, first), waiting) == [1, 0]


def test_a_lost_retry_is_given_up_and_waits_if_it_comes_after_all(world):
    first, second, third = send(world), send_linked(world), send_linked(world)
    announce_retry(world, first, 0)
    finish(world, first, "retried")
    world.run(299)
    assert not second.starts
    world.run(2)
    retry = send_retry(world, first)
    assert starts(second, retry, third) == [1, 0, 0]
    finish(world, second, "deferred", Pause(50, keep_place=False))
    assert starts(second, retry, third) == [1, 1, 0]
    world.run(60)
    assert starts(second, third) == [1, 0]
    finish(world, retry)
    assert starts(second, third) == [2, 0]
    finish(world, second)
    assert third.starts


@pytest.mark.parametrize(("mark", "expected"), [("final", [1, 1]), ("late", [2, 0])])
def test_a_dead_worker_is_waited_for_no_longer_than_its_lease(make_world, mark, expected):
    dying, other = Worker(lease=30), Worker(lease=30, slots=0)
    world = make_world(dying, other)
    world.task("sync", LeakyBucket("unlimited"), unique=SINGLETON)
    job, waiting = send(world), send_linked(world)
    world.store.client.hset(f"{world.store.prefix}leases:{dying.session.id}", f"!{job.token}", mark)
    dying.dies_at, other.slots = world.now, 5
    world.run(31)
    assert starts(job, waiting) == expected


def test_an_evicted_lease_is_not_waited_for(world):
    job, waiting = send(world), send_linked(world)
    assert not waiting.starts
    world.store.client.delete(f"{world.store.prefix}leases:{job.worker.session.id}")
    world.run(35)
    assert waiting.starts


def test_cancelled_jobs_are_not_waited_for(world):
    first, second, third = send(world), send_linked(world), send_linked(world)
    finish(world, first, "deferred", Pause(500, keep_place=False))
    for job in second, first:
        assert not third.starts
        world.control("cancel", job.id)
        world.run(0.1)
    finish(world, third)
    assert world.leftovers() == []


def test_other_lines_wait_too_but_not_for_one_that_is_paused(world):
    world.task("sync", Concurrency(9, key="bot"), unique=SINGLETON)
    first, paused, urgent = send(world), send(world, bot=7), send(world, priority=3)
    assert starts(first, paused, urgent) == [1, 0, 0]
    world.control("pause", "sync", key=7)
    finish(world, first)
    world.run(1)
    assert starts(paused, urgent) == [0, 1]


def test_a_repeat_merges_with_one_that_waits(world):
    world.task("sync", "9/s", unique=Unique("user", keep="last", until="finished"))
    first, older, newer = send(world), send(world, priority=3), send(world, priority=3)
    assert (older.discard.into, newer.starts, world.faults()) == (newer.id, [], [])
    finish(world, first)
    assert newer.starts


def test_a_deploy_that_changes_the_keys_does_not_forget_the_running_job(world):
    running, linked = send(world), send_linked(world)
    world.task("sync", Concurrency(9, key="bot"), fair_by="group", unique=SINGLETON)
    world.run(1)
    repeat = send(world, bot=7)
    assert starts(linked, repeat) == [0, 0]
    finish(world, running)
    assert starts(linked, repeat) == [1, 0]


def test_a_batch_has_one_job_of_each_value_that_is_free(world):
    world.task("sync", LeakyBucket("unlimited"), batch=Batch(3), unique=SINGLETON)
    running = send(world)
    users = ["bob", "ann", "bob", "cy", "cy", "di"]
    jobs = world.send_each(
        "sync", [{"user": x, "may_merge": False, "duration": inf} for x in users]
    )
    world.run(1)
    assert starts(*jobs) == [1, 0, 0, 1, 0, 1]
    assert len(jobs[0].call) == 3
    finish(world, running)
    finish(world, jobs[0])
    assert starts(*jobs) == [1] * 6


def test_explain_and_the_forecast_say_so(world):
    _, waiting = send(world), send_linked(world)
    found = world.throttler.explain(waiting.id)
    assert (found.reason, found.rule) == ("singleton", None)
    assert (found.starts_in, found.no_start_reason) == (None, "singleton")
    assert world.status("sync").drain_reason == "singleton"
    send_linked(world, user="bob", eta=world.now + 60)
    forecast = world.throttler.forecast("sync")
    assert (forecast.jobs, round(forecast.ends_in)) == (2, 60)
    assert "singleton" in forecast.notes[0]

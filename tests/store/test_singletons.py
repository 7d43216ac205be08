"""`Unique(until="finished")` on the passed-in clock."""

from functools import partial
from math import inf

import pytest

from tests.store.shard_stories import ShardStory
from tests.support.world import Worker
from throttle import Concurrency, InvalidRule, LeakyBucket, Shard, Unique
from throttle.store.admin import integrity
from throttle.store.poll import Pause, Release, Report
from throttle.store.producers import Place, hold_jobs
from throttle.store.retries import await_retry

SINGLETON = Unique("user", until="finished")


@pytest.fixture
def world(make_world):
    made = make_world()
    made.task("sync", LeakyBucket("unlimited"), unique=SINGLETON)
    return made


def send(world, **fields):
    job = world.send("sync", **{"user": "ann", "duration": inf} | fields)
    world.run(0.1)
    return job


def skipped_for(world, **fields):
    """Send a repeat, and return the id of the job that it was skipped for."""
    discard = send(world, **fields).discard
    assert not discard or (discard.reason, discard.error) == ("merged", None)
    return discard and discard.into


def announce_retry(world, job, delay):
    await_retry(world.store, job.worker.session.id, job.token, job.id, delay)


def send_retry(world, job, delay=0, **fields):
    fields |= {"task_id": job.id, "is_retry": True, "may_merge": False}
    return send(world, eta=world.now + delay, **fields)


def rebuild(world):
    integrity.repair(world.store)
    world.wake()


def test_it_is_checked_when_declared():
    assert (SINGLETON.keep, Unique().keep, Unique().until) == ("first", "last", "started")
    with pytest.raises(InvalidRule, match=r"until='done'.*finished"):
        Unique(until="done")


@pytest.mark.parametrize("between", [lambda world: None, rebuild], ids=["plain", "rebuilt"])
def test_repeats_are_skipped_through_a_deferral_and_a_retry(world, between):
    def is_taken():
        between(world)
        return skipped_for(world) == job.id and world.faults() == []

    world.control("pause", "sync")
    job = send(world)
    assert is_taken()
    world.control("resume", "sync")
    world.run(1)
    assert is_taken()
    other = send(world, user="bob")
    assert other.starts
    world.finish(other)

    world.finish(job, "deferred", Pause(50))
    assert is_taken()
    world.run(50)
    assert len(job.starts) == 2
    announce_retry(world, job, 20)
    world.finish(job, "retried")
    assert is_taken()
    retry = send_retry(world, job, 20)
    assert is_taken()
    world.run(20)
    assert is_taken()
    world.finish(retry)

    assert world.status("sync").held == 0
    world.finish(send(world))
    assert world.leftovers() == []


def test_a_retry_that_ends_before_its_first_try_is_reported(world):
    job = send(world)
    announce_retry(world, job, 0)
    world.finish(send_retry(world, job))
    assert skipped_for(world) == job.id
    world.finish(job, "retried")
    assert not skipped_for(world)


def test_a_retry_with_other_arguments_frees_the_value(world):
    job = send(world)
    announce_retry(world, job, 0)
    world.finish(job, "retried")
    send_retry(world, job, user="bob")
    assert (skipped_for(world), skipped_for(world, user="bob")) == (None, job.id)


def test_a_retry_that_never_arrives_frees_it_five_minutes_after_it_was_due(world):
    job = send(world)
    announce_retry(world, job, 3600)
    world.finish(job, "retried")
    world.run(3890)
    assert skipped_for(world) == job.id
    world.run(20)
    assert world.leftovers() == []
    assert not skipped_for(world)


def test_a_late_retry_skips_the_repeat_that_waits(world):
    job = send(world)
    world.finish(job, "retried")
    world.control("pause", "sync")
    repeat, retry = send(world), send_retry(world, job)
    world.control("resume", "sync")
    world.run(1)
    assert (repeat.starts, repeat.discard.into, len(retry.starts)) == ([], job.id, 1)


@pytest.mark.parametrize("mark", ["final", "late"])
def test_a_dead_worker_frees_it_within_a_lease(make_world, mark):
    dying, other = Worker(lease=30), Worker(lease=30, slots=0)
    world = make_world(dying, other)
    world.task("sync", LeakyBucket("unlimited"), unique=SINGLETON)
    job = send(world)
    world.store.client.hset(f"{world.store.prefix}leases:{dying.session.id}", f"!{job.token}", mark)
    dying.dies_at, other.slots = world.now, 5
    world.run(31)
    repeat = world.send_each("sync", [{"user": "ann"}], via=other)[0]
    assert (len(job.starts), len(repeat.starts)) == ((1, 1) if mark == "final" else (2, 0))


@pytest.mark.parametrize("end", ["cancel", "purge", "expire", "exhaust"])
def test_a_job_that_is_discarded_frees_it(make_world, end):
    world = make_world(max_deliveries=1)
    world.task("sync", LeakyBucket("unlimited"), unique=SINGLETON)
    job = send(world, expires=20 if end == "expire" else 1000)
    world.finish(job, "deferred", Pause(30))
    if end in ("cancel", "purge"):
        world.control(end, job.id if end == "cancel" else "sync")
    world.run(40)
    if end == "exhaust":
        world.finish(job, "deferred", Pause(1))
    assert not skipped_for(world)


def test_what_is_no_repeat(world):
    first = send(world)
    assert [skipped_for(world, user=None) for _ in range(2)] == [None, None]
    in_a_chain = send(world, may_merge=False)
    assert not skipped_for(world, priority=3)
    world.finish(first)
    assert skipped_for(world) == in_a_chain.id


def test_a_job_with_a_countdown_takes_the_value_when_it_is_due(world):
    later = send(world, eta=100)
    world.finish(send(world))
    world.control("pause", "sync")
    world.run(100)
    assert skipped_for(world) == later.id


def test_other_keys_tell_jobs_apart(world):
    world.task("sync", Concurrency(9, key="bot"), fair_by="group", unique=SINGLETON)
    first = send(world)
    assert [skipped_for(world, **x) for x in ({"bot": 1}, {"group": 1}, {})] == [
        None,
        None,
        first.id,
    ]


def test_keep_last_replaces_a_job_only_until_it_starts(world):
    world.task("sync", "1/10s", unique=Unique("user", keep="last", until="finished"))
    send(world, user="bob")
    first, second = send(world), send(world)
    world.run(11)
    assert (first.discard.into, skipped_for(world)) == (second.id, second.id)


def test_it_holds_across_a_deploy_that_changes_the_lines(world):
    running, deferred = send(world), send(world, user="bob")
    world.finish(deferred, "deferred", Pause(50, keep_place=False))
    world.task("sync", LeakyBucket("9/s", key="user"), "99/min", fair_by="user", unique=SINGLETON)
    world.run(1)
    assert [skipped_for(world, user=x) for x in ("ann", "bob")] == [running.id, deferred.id]
    world.finish(running)
    world.run(50)
    world.finish(deferred)
    assert world.leftovers() == []


def test_a_deploy_makes_held_jobs_singletons_and_back(world):
    world.task("sync", "9/s")
    world.control("pause", "sync")
    held = send(world)
    world.task("sync", "9/s", unique=SINGLETON)
    world.run(1)
    assert skipped_for(world) == held.id
    world.task("sync", "9/s", unique="user")
    world.run(1)
    assert not [key for key in world.stored_keys() if key.startswith("singleton")]


def test_a_lost_lease_or_timer_does_not_keep_the_value(world):
    client, prefix = world.store.client, world.store.prefix
    job = send(world)
    announce_retry(world, job, 10)
    client.delete(f"{prefix}leases:{job.worker.session.id}", f"{prefix}timers")
    assert not skipped_for(world)


def test_a_producers_repeat_needs_no_room(world):
    world.task("sync", Concurrency(1, max_waiting=1), unique=SINGLETON)
    running, _ = send(world), send(world, user="bob")
    spec, (_, repeat) = world.plans["sync"], world._make("sync", None, user="ann")
    assert Place(world.store, "place").ask(spec, repeat, True) is None
    taken, refusal, merged = hold_jobs(world.store, [spec], [repeat], True)
    assert (taken, refusal, merged[0].into) == (1, None, running.id)


class Sharded(ShardStory):
    """It notes discards, which the story takes for faults, and claims nothing by itself."""

    def poll(self, worker, partition, slots, arrivals=(), released=()):
        if partition not in worker.sessions:
            super().poll(worker, partition, 0)
        session = worker.sessions[partition]
        answer = session.poll(Report(released=list(released)), list(arrivals), slots, 8)
        self.skipped += [each.into for each in answer.discards.values()]
        self.skipped += [each.discard.into for each in answer.discarded]
        self.claims += [(partition, each) for each in answer.claims]
        worker.closed.update(answer.closed)


@pytest.mark.parametrize("comes_in_mid_move", [False, True])
def test_a_deferred_job_keeps_its_value_through_a_move(fresh_redis, comes_in_mid_move):
    Sharded.skipped, Sharded.claims = [], []
    story = Sharded(fresh_redis.url, 0, partial(LeakyBucket, "9/s"), Shard("a"), unique=SINGLETON)
    story.send("ann")
    story.sweep(1)
    [(partition, job)] = story.claims
    story.poll(story.workers[0], partition, 0, released=[Release(job.token, "deferred", Pause(9))])
    story.deploy(Shard("b", ways=3))
    mover = story.migrating()
    next(mover)
    if comes_in_mid_move:
        story.follow_map(story.workers[-1])
        story.send("ann")
    story.migrate()
    story.send("ann")
    story.now += 10
    story.sweep(5)
    assert story.skipped == [job.task_id] * (1 + comes_in_mid_move)
    assert [each.task_id for _, each in story.claims] == [job.task_id] * 2
    assert story.faults() == []

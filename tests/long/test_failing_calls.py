"""A call that fails half-way changes nothing."""

from functools import partial
from math import inf

import pytest

from tests.store.sabotage import sabotaged  # noqa: F401
from tests.store.shard_stories import KEYS, ShardStory
from tests.store.stories import Story
from tests.support.world import World
from throttle import AnyOf, Shard, SlidingLog, Unique
from throttle.rules.quotas import Quota
from throttle.store.admin import controls, hiding, integrity, tags
from throttle.store.connection import linker
from throttle.store.permits import follow_job, regrant_job
from throttle.store.retries import await_retry
from throttle.store.spends import Lease, save_checkpoint, share_of
from throttle.store.wire.failures import Failure, Keeping
from throttle.store.wire.manifests import successions


def call_from_a_running_job(world):
    """A story makes these calls only by chance."""
    world.task("send", SlidingLog("4/10s", name="rate"), unique=Unique(until="finished"))
    job = world.send("send", duration=inf)
    lease = world.store, job.worker.session.id, job.token
    regrant_job(*lease, job.task)
    follow_job(*lease, "rate", [Quota(1, 2)])
    world.settle(job, "rate", 2)
    share_of(world.store, Lease(*lease[1:]), ["rate"])
    save_checkpoint(world.store, Lease(*lease[1:]), "2")
    await_retry(*lease, job.id, 1)
    caller = world.caller(SlidingLog("1/h", key=AnyOf("us", "eu"), name="pool"))
    caller.ask(0, 0)
    caller.give_up()
    assert world.faults() == []


def give_up_and_replay(world):
    """The third job is over the cap."""
    world.worker.session.keeping = Keeping(most=2)
    world.task("send", SlidingLog("9/10s", key="user"))
    for job in world.send_each("send", [{"duration": inf}] * 3):
        world.finish(job, "failed", failure=Failure("rejected", "No"))
    newest, _ = world.throttler.failed()
    assert integrity.repair(world.store) == 0
    assert world.throttler.forget(task_ids=[newest.task_id]) == world.control("replay") == 1
    assert (len(world.run(1)), world.faults()) == (1, [])
    world.control("set_limit", "send", "5/10s", key="ann")


@pytest.mark.timeout(600)
def test_each_command_of_each_call_may_fail(fresh_redis, sabotaged):  # noqa: F811
    for seed in range(4):
        fresh_redis.client.flushall()
        story = Story(fresh_redis.url, seed, most_jobs=40)
        for _ in range(50):
            story.step()
        assert story.faults() == []
        assert integrity.repair(story.store) == 0
        assert story.throttler.migrate() == []
        hiding.hide(story.store, ["rule|r0"])
        hiding.name_limiters(story.store, ["r0"], {"r0": "ann"})
        tags.held_tags(story.throttler._connection.stores, ["t"])
        successions(story.store, story._manifest(story.worker))
        story.end()
        assert story.unfinished() == []
    fresh_redis.client.flushall()
    call_from_a_running_job(World(fresh_redis.url))
    fresh_redis.client.flushall()
    give_up_and_replay(World(fresh_redis.url))
    fresh_redis.client.flushall()
    moving = ShardStory(fresh_redis.url, 0, partial(SlidingLog, "4/10s"))
    for shard, selector in [(Shard("a", ways=2), "team"), (None, "user")]:
        for key in KEYS * 2:
            moving.send(key)
        moving.sweep(2)
        moving.throttler.override("rate", "5/10s", key="ann", duration=100)
        moving.throttler.pause("send", key="bob", duration=5)
        moving.deploy(shard, selector)
        moving.drain()
    moving.retire_old_shards()
    controls.expect(moving.throttler._connection.stores.main, controls.Scope("task", "new", {}))
    assert (sorted(moving.started), moving.faults()) == (list(moving.sent), [])
    assert set(linker.call_names()) - set(sabotaged) == set()

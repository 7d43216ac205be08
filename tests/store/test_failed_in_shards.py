"""A shard's failed jobs are kept in the main partition, whatever becomes of the shard."""

from functools import partial

import pytest

from tests.store.shard_stories import KEYS, ShardStory
from throttle import Shard, SlidingLog
from throttle.client.failed import dropped
from throttle.store.poll import Release
from throttle.store.wire.failures import Failure, Keeping


@pytest.fixture
def story(fresh_redis):
    made = ShardStory(fresh_redis.url, 0, partial(SlidingLog, "600/s"), Shard("a", ways=3))
    send = made.poll

    def poll(worker, partition, slots, arrivals=(), released=()):
        for job in arrivals:
            job.message = job.message.ljust(2000)
        send(worker, partition, slots, arrivals, released)

    made.poll = poll
    return made


def reject(story, keys):
    """No worker takes them to the main partition."""
    for key in keys:
        story.send(key)
        for partition in story.stores.map.partitions():
            story.poll(story.workers[-1], partition, 1)
        run = story.running.pop()
        release = Release(run.job.token, "failed", failure=Failure("rejected", "No"))
        story.poll(run.worker, run.at, 0, released=[release])
    story.started.clear()


def test_they_outlast_their_shard_and_are_replayed_into_the_new_one(story):
    reject(story, KEYS * 3)
    assert len(story.throttler.failed("rate", key="bob")) == 3
    story.deploy(Shard("b", ways=2))
    story.retire_old_shards()
    assert len(story.stores.map.servers) == 1
    assert story.throttler.status("rate")[0].failed == 12
    assert story.throttler.replay() == 12
    story.drain()
    assert sorted(story.started) == list(story.sent)
    for key in KEYS:
        own = [each for each in story.started if story.sent[each] == key]
        assert own == sorted(own)
    assert (story.faults(), story.throttler.failed()) == ([], [])


def test_a_worker_takes_them_there(story):
    reject(story, KEYS)
    story.sweep(0)
    assert story.throttler.status("rate")[0].failed == len(KEYS)


def test_those_that_wait_for_the_main_partition_are_bounded(story):
    for session in story.workers[0].sessions.values():
        session.keeping = Keeping(most_bytes=10_000)
    reject(story, ["ann"] * 10)
    assert dropped(story.throttler._connection.directory())["send"].count == 6

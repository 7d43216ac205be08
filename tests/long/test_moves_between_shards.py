"""Random deploys, and a crash after each call of a move, lose no job and lift no limit."""

import itertools
from contextlib import suppress
from functools import partial

import pytest

from tests.store.shard_stories import KEYS, Crash, ShardStory
from throttle import FixedWindow, LeakyBucket, Shard, SlidingLog, SlidingWindow, TokenBucket
from throttle.store.admin.reports import catalogue

RULES = [
    partial(LeakyBucket, "1/2s", margin=0),
    partial(TokenBucket, "1/3s", burst=3, margin=0),
    partial(FixedWindow, "4/10s", margin=0),
    partial(SlidingWindow, "4/10s", margin=0),
    partial(SlidingLog, "4/10s", margin=0),
    partial(LeakyBucket, "1/s", margin=0, adapt=True, warm_up="2s"),
]


@pytest.fixture
def tell(fresh_redis):
    return partial(ShardStory, fresh_redis.url)


@pytest.mark.parametrize("is_orderly", [True, False])
@pytest.mark.parametrize("seed", range(len(RULES)))
def test_through_any_deploys_each_job_starts_once_within_the_limits(tell, seed, is_orderly):
    story = tell(seed, RULES[seed % len(RULES)])
    for _ in range(250):
        story.step(is_orderly)
    story.drain()
    assert sorted(story.started) == list(story.sent)
    assert list(story.violations()) == []
    assert story.faults() == []
    for key in KEYS if is_orderly else ():
        own = [each for each in story.started if story.sent[each] == key]
        assert own == sorted(own)
    story.retire_old_shards()
    assert set(story.stores.map.servers) == {story.workers[0].spec.home} - {""}
    assert story.throttler.status("two")[0].totals["succeeded"] == len(story.sent)


def test_a_move_that_dies_after_any_call_is_finished_by_the_next(tell):
    for calls in itertools.count(1):
        story = tell(0, partial(SlidingLog, "1/h", margin=0), Shard("a", ways=2))
        assert all(story.acquire(story.workers[0], key) for key in KEYS[1:])
        story.throttler.pause("rate", key="ann")
        for key in KEYS:
            story.send(key)
        story.deploy(Shard("b"))
        story.calls_left = calls
        with suppress(Crash):
            story.migrate()
            break
        story.calls_left = -1
        story.migrate()
        assert not any(story.acquire(story.workers[-1], key) for key in KEYS), calls
        assert [lane.partition for lane in catalogue(story.stores["b/1/0"]).lanes] == ["b/1/0"]
        assert story.throttler.status("rate")[0].held == len(KEYS)
    assert calls > 30

"""A rule under `AnyOf` moves between shards as any other."""

from collections import Counter
from functools import partial

from tests.store.shard_stories import ShardStory
from throttle import AnyOf, Shard, SlidingLog


def test_what_each_key_has_spent_moves_with_the_jobs_and_the_pauses(fresh_redis):
    pool, keys = AnyOf("us", "eu", "ap"), Counter()
    story = ShardStory(fresh_redis.url, 0, partial(SlidingLog, "2/h"))

    def start_all():
        for _ in range(3):
            story.now += 2
            story.sweep(0)
            for partition in story.stores.map.partitions():
                story.poll(story.workers[-1], partition, 9)
            keys.update(run.job.keys["rate"] for run in story.running)
            for run in list(story.running):
                story.finish(run)

    for _ in range(2):
        story.deploy(None, pool)
    story.throttler.pause("rate", key="ap")
    for _ in range(8):
        story.send("ann")
    start_all()
    for _ in range(2):
        story.deploy(Shard("own"), pool)
    story.migrate()
    start_all()
    assert story.throttler.status("rate")[0].shard == "own"
    assert keys == {"us": 2, "eu": 2}
    story.throttler.resume("rate", key="ap")
    start_all()
    assert keys == {"us": 2, "eu": 2, "ap": 2}
    assert story.faults() == []

"""A rule that moves between shards keeps its limit, its jobs and its controls."""

import itertools
from contextlib import suppress
from functools import partial

import pytest

from tests.store.shard_stories import KEYS, SHARDS, Crash, ShardStory
from throttle import Shard, SlidingLog
from throttle.shards import moves
from throttle.shards.moves import Move
from throttle.store.wire.jobs import NewJob

HOURLY = partial(SlidingLog, "600/h", margin=0)


@pytest.fixture
def tell(fresh_redis):
    return partial(ShardStory, fresh_redis.url)


@pytest.mark.parametrize(("old", "new"), list(zip(SHARDS, [*SHARDS[1:], None], strict=True)))
def test_what_was_spent_and_every_control_moves(tell, old, new):
    story = tell(0, HOURLY, old)
    throttler = story.throttler
    assert all(story.acquire(story.workers[0], "ann") for _ in range(599))  # A log of many pages.
    throttler.pause("rate", key="bob", duration=500)
    throttler.pause("send", key="cy")
    throttler.override("rate", "7/h", key="x{y}", duration=900)
    throttler.override("two", 5)
    for key in range(9):
        throttler.set_limit("rate", f"{key + 1}/h", key=f"own{key}")
    throttler.enforce("two", False)

    story.deploy(new)
    story.migrate()
    assert [story.acquire(story.workers[-1], "ann") for _ in range(2)] == [True, False]
    rate, two = throttler.status("send")
    assert (rate.shard, rate.ways, rate.moving) == (new and new.name, new.ways if new else 1, False)
    assert {(each.key, each.task) for each in rate.pauses} == {("bob", None), ("cy", "send")}
    assert [(each.key, each.limit) for each in rate.overrides] == [("x{y}", "7/h")]
    assert (two.limit, two.enforced, rate.totals["started"]) == ("5 at once", False, 600)
    own = [each.limit for each in throttler.keys("rate", match="own")]
    assert (rate.set_limits, own) == (9, [f"{key + 1}/h" for key in range(9)])

    assert throttler.resume("send", keys=True) + throttler.resume("rate", keys=True) == 2
    throttler.clear_override("two")
    throttler.enforce("two")
    story.now += 900
    story.deploy(old)
    story.migrate()
    rate, two = throttler.status("send")
    assert (rate.pauses, rate.overrides, two.limit, two.enforced) == ([], [], "2 at once", True)
    assert not story.acquire(story.workers[-1], "ann")


def homes(story):
    return [(each.shard, each.moving) for each in story.throttler.status("send")]


def test_a_rule_works_where_the_store_has_it_until_it_is_migrated(tell):
    story = tell(0, HOURLY, Shard("a"))
    story.deploy(Shard("b", ways=3))
    story.stop(story.workers[0])
    story.send("ann")
    story.sweep(1)
    assert story.acquire(story.workers[0], "bob")
    story.throttler.pause("rate", key="cy")
    assert (story.started, homes(story)) == (["j0000"], [("a", False)] * 2)
    assert list(story.stores.map.servers) == ["a/1"]
    story.migrate()
    assert homes(story) == [("b", False)] * 2


def test_a_concurrency_limit_moves_only_once_its_permits_are_back(tell):
    story = tell(0, HOURLY)
    for _ in range(3):
        story.send("ann")
    story.poll(story.workers[0], "", 5)
    story.deploy(Shard("a"))
    for _ in itertools.islice(story.migrating(), 5):
        story.now += 10
        for partition in story.stores.register().partitions():
            story.poll(story.workers[1], partition, 5)
            story.refile(story.workers[1], partition)
    assert (len(story.started), homes(story)) == (2, [(None, True)] * 2)
    why = story.throttler.explain("j0002")
    assert (why.reason, why.starts_in) == ("paused", None)
    assert "while two moves" in story.throttler.forecast("send").notes[-1]
    story.drain()


def test_a_dormant_pause_moves_and_then_passes_to_its_jobs_new_key(tell):
    story = tell(0, HOURLY)
    story.throttler.pause("rate", key="ann")
    for key in KEYS:
        story.send(key)
    story.deploy(Shard("b", ways=3), key="team")
    story.stop(story.workers[0])
    story.migrate()
    for _ in range(4):
        story.sweep(8)
    assert sorted(story.sent[each] for each in story.started) == KEYS[1:]
    assert [each.key for each in story.throttler.status("rate")[0].pauses] == ["anns"]


def test_a_pause_passes_on_though_no_worker_ran_between_the_move_and_the_deploy(tell):
    story = tell(0, HOURLY)
    story.throttler.pause("rate", key="ann")
    for key in KEYS:
        story.send(key)
    story.stop(story.workers[0])
    move = Move("", "b/3", ("rate", "two"))
    moves.begin(story.stores, move)
    list(moves.finish(story.stores, move, {}))
    story.deploy(Shard("b", ways=3), key="team")
    for _ in range(4):
        story.sweep(8)
    assert sorted(story.sent[each] for each in story.started) == KEYS[1:]


def test_a_paused_tasks_job_that_costs_nothing_does_not_start_in_mid_move(tell):
    story = tell(0, HOURLY)
    story.throttler.pause("send")
    story.deploy(Shard("a"))
    worker, migrating = story.workers[1], story.migrating()
    next(migrating)
    story.follow_map(worker)
    story.sent["free"] = "ann"
    story.poll(worker, "a/1/0", 1, [NewJob("free", b"ann", worker.spec.file("q", 0, [], None))])
    list(migrating)
    story.sweep(1)
    assert story.started == []
    story.throttler.resume("send")
    story.sweep(1)
    assert story.started == ["free"]


def test_repeats_merge_across_a_move(tell):
    story = tell(0, HOURLY, unique=True)
    story.send("ann")
    story.deploy(Shard("b", ways=3))
    migrating = story.migrating()
    next(migrating)
    story.follow_map(story.workers[1])
    story.send("ann")  # It is at the target before the first.
    list(migrating)
    [status] = story.throttler.status("rate")
    assert (status.held, status.totals["merged"]) == (1, 1)


def test_jobs_that_a_new_key_puts_in_another_way_get_there_once_whoever_dies(tell):
    for calls in range(1, 14):
        story = tell(0, HOURLY, Shard("b", ways=3))
        for key in KEYS * 2:
            story.send(key)
        story.deploy(Shard("b", ways=3), key="team")
        story.stop(story.workers[0])
        for partition in story.stores.map.partitions():
            story.poll(story.workers[0], partition, 0)
            story.calls_left = calls
            with suppress(Crash):
                story.refile(story.workers[0], partition)
            story.calls_left = -1
        story.drain()
        story.sweep(8)
        assert (sorted(story.started), story.faults()) == (list(story.sent), [])


def test_a_shard_that_has_lost_its_data_is_opened_again(tell):
    story = tell(0, HOURLY, Shard("a"))
    store = story.stores["a/1/0"]
    store.client.delete(*store.client.keys(f"{store.prefix}*"))
    assert story.acquire(story.workers[0], "ann")


def test_a_move_goes_through_on_a_server_that_is_full(tell, fresh_redis):
    story = tell(0, HOURLY)
    assert story.acquire(story.workers[0], "ann")
    for key in KEYS:
        story.send(key)
    fresh_redis.client.config_set("maxmemory", 1)
    story.deploy(Shard("a", ways=2))
    story.drain()
    assert story.throttler.status("rate")[0].shard == "a"


@pytest.mark.parametrize("gone", ["a/1", "b/1"])
def test_a_rule_gets_past_a_shard_that_was_taken_off_the_map(tell, gone):
    story = tell(0, HOURLY, Shard("a"))
    story.deploy(Shard("b"))
    next(story.migrating())
    assert story.is_moving
    for worker in list(story.workers):
        story.stop(worker)
    story.stores.main.client.hdel(f"{story.stores.main.prefix}shards", gone)
    story.deploy(None)
    story.migrate()
    assert story.acquire(story.workers[0], "ann")
    assert story.throttler.status("rate")[0].shard is None

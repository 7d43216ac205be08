"""Shards under a `global_keyprefix` that has braces."""

from contextlib import closing

import pytest
from celery import Celery
from redis.crc import key_slot

from harness.redis_groups import cluster, cluster_url
from throttle import FixedWindow, RateLimited, Shard, Throttler
from throttle.store import stores

RULE = FixedWindow("1/day", key="user", name="daily", shard=Shard("users", ways=6))


def spend(url, prefix):
    """Return how many of 60 users get a permit from a new process."""
    app = Celery(set_as_current=False)
    app.conf.update(throttle_url=url, broker_transport_options={"global_keyprefix": prefix})
    throttler, granted = Throttler(app), 0
    with closing(throttler._connection.stores):
        for user in range(60):
            try:
                with throttler.acquire(RULE, arguments={"user": user}, timeout=0):
                    granted += 1
            except RateLimited:
                pass
    return granted


def slots_of_ways(nodes):
    return {key_slot(key) for node in nodes for key in node.client.keys("*:shard:meta")}


def test_the_ways_are_spread_whatever_the_braces(tmp_path):
    with cluster(tmp_path) as nodes:
        for prefix in "{shop}:", "shop{", "}shop{", "shop}", "{}shop", "{a}{b}":
            assert spend(cluster_url(nodes), prefix) == 60
            assert [len(slots_of_ways([node])) for node in nodes] == [2, 2, 2], prefix
            for node in nodes:
                node.client.flushall()


@pytest.mark.parametrize("prefix", ["{shop}:", "shop{", "{}shop"])
def test_a_shard_that_was_stored_with_the_braces_stays_there(own_redis, monkeypatch, prefix):
    with monkeypatch.context() as patch:
        patch.setattr(stores, "prefix_of", stores.former_prefix_of)
        assert spend(own_redis.url, prefix) == 60
    assert len(own_redis.client.keys(f"{prefix}throttle:{{throttle/users/6/*}}:shard:meta")) == 6
    assert spend(own_redis.url, prefix) == 0
    assert own_redis.client.keys("*%7B*") == []

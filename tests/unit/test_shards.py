"""Declaring shards, naming their slots, and the turns that those take."""

from collections import Counter

import pytest
from celery import Celery
from redis.crc import key_slot

from throttle import Concurrency, Host, InvalidJob, InvalidRule, LeakyBucket, Shard, throttled
from throttle.rules.declarations import throttled_tasks
from throttle.rules.kinds import spec_of
from throttle.settings import read_settings
from throttle.store import partitions
from throttle.store.connection.address import parse_address
from throttle.store.wire.placement import decode_limit, encode_limit
from throttle.worker.policy.rotation import TURN, Rotation

WIDE = Shard("a", ways=4)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Shard(" "), "needs a name"),
        (lambda: Shard("x" * 65), "1 to 64 characters"),
        (lambda: Shard("a", ways=0), "ways"),
        (lambda: Shard("a", ways=1.5), "ways"),
        (lambda: Shard("a", ways=65), "above 64"),
        (lambda: LeakyBucket("1/s", shard="mail"), "Write shard=Shard\\('mail'\\)"),
        (lambda: LeakyBucket("1/s", shard=WIDE), "needs a key="),
        (lambda: Concurrency(1, key=Host(), shard=WIDE), "not Host"),
        (lambda: throttled("1/s", Concurrency(1, shard=Shard("a"))), "all shard=Shard\\('a'\\)"),
        (
            lambda: throttled(
                Concurrency(1, key="k", shard=WIDE), Concurrency(1, shard=Shard("a"))
            ),
            "must share a slot",
        ),
        (
            lambda: throttled(*(Concurrency(1, key=key, shard=WIDE) for key in "xy")),
            "Give them the same key=",
        ),
    ],
)
def test_what_cannot_share_a_slot_is_refused_at_import(declare, message):
    with pytest.raises(InvalidRule, match=message):
        declare()


def test_an_app_has_only_so_many_slots():
    app = Celery(set_as_current=False)
    for name in "abcde":
        rule = Concurrency(1, key="k", shard=Shard(name, ways=64))

        def send(k): ...

        app.task(name=name, shared=False)(throttled(rule)(send))
    with pytest.raises(InvalidRule, match="320 ways in all"):
        throttled_tasks(app.tasks)


@pytest.mark.parametrize("name", ["mail", "a/b", "x}{y", "*", "ü 100%"])
def test_any_name_stays_text_and_ways_spread_evenly(name):
    shard = Shard(f" {name} ", ways="24")
    limit = spec_of(LeakyBucket("1/s", key="k", shard=shard)).limit
    assert decode_limit(encode_limit(limit)).shard == Shard(name, 24)
    ways = partitions.partitions_of(partitions.home_of(shard))
    prefixes = [partitions.prefix_of("app:t:{t}:", each) for each in ways]
    assert all(each.startswith("app:t:{t/") and each.count("}") == 1 for each in prefixes)
    nodes = Counter(key_slot(each.encode()) * 3 // 16384 for each in prefixes)
    assert nodes == {0: 8, 1: 8, 2: 8}


def test_the_stored_names_do_not_change():
    assert partitions.partition_of("mail/24", "alice") == "mail/24/23"
    assert partitions.prefix_of("t:{t}:", "mail/1/0") == "t:{t/mail/1/0/0}:shard:"


def test_keys_that_fall_in_two_ways_fail_their_job():
    with pytest.raises(InvalidJob, match="different keys"):
        partitions.shared_partition("mail/24", ["alice", "bob"])


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:hunter2@host:1/3",
        "rediss://host?password=hunter2",
        "redis://:hunter2@[::1]:7",
        "unix://:hunter2@/run/redis.sock?db=2",
        "redis+cluster://:hunter2@a:1;redis+cluster://b:2",
        "sentinel://:hunter2@a:1/2?master_name=m;sentinel://b:2",
    ],
)
def test_a_shards_recorded_address_has_no_password(url):
    address = parse_address(url, {})
    again = parse_address(address.public_url, {})
    assert "hunter2" not in address.public_url
    assert (again.kind, str(again)) == (address.kind, str(address))
    assert again.options.get("ssl") == address.options.get("ssl")


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ("redis://a", "must map names"),
        ({"mail": "a:1"}, r"throttle_shards\['mail'\] has no scheme"),
    ],
)
def test_a_bad_setting_is_named(shards, message):
    app = Celery(broker="redis://", set_as_current=False)
    app.conf.throttle_shards = shards
    with pytest.raises(InvalidRule, match=message):
        read_settings(app)


@pytest.mark.parametrize(
    ("claims", "now", "order"),
    [
        ([], 0, "abc"),
        ([(0, "b")], TURN / 2, "bca"),
        ([(0, "b")], TURN, "cab"),
        ([(0, "b"), (TURN / 2, "a")], TURN, "cab"),
        ([(0, "b"), (TURN, "c")], 2 * TURN, "abc"),
        ([(0, "bb")], 0, "cab"),
    ],
)
def test_partitions_take_turns(claims, now, order):
    rotation = Rotation()
    for claim in claims:
        rotation.observe_claims(*claim)
    assert "".join(rotation.order(now, "abc")) == order


def test_celerys_own_report_shows_no_password():
    app, url = Celery(set_as_current=False), "redis://:hunter2@host"
    app.conf.update(throttle_url=url, throttle_shards={"mail": url})
    assert "throttle_shards" in app.conf.humanize()
    assert "hunter2" not in app.conf.humanize()

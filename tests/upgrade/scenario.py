"""One story with every option in use, which this checkout's code and each release's can all play.

A worker fills the store and dies. Another comes later, and drains it. In between, a release copies
what it has stored, and this checkout puts that in place of its own. The rest should be the same.
"""

from contextlib import suppress
from math import inf
from random import Random
from unittest.mock import patch

import throttle
from harness.release import is_released
from tests.support.world import Worker, World
from throttle import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    StoreUnavailable,
    TokenBucket,
)
from throttle.rules import names
from throttle.rules.demands import find_demands

LEASE, DIES_AT, RETURNS_AT = 30, 25, 100


class NumberedWorld(World):
    """Its jobs have the same ids in every release. The first one's also count its events."""

    def _make(self, *args, **kwargs):
        with patch.object(self, "_numbers", iter([len(self.jobs)])):
            return super()._make(*args, **kwargs)


def fill(world, has_later_options):
    """The first release knows only the first half."""
    dice = Random(1)

    def mixed(count, **choices):
        return [{k: dice.choice(v) for k, v in choices.items()} for _ in range(count)]

    for kind in (LeakyBucket, SlidingLog, SlidingWindow, FixedWindow):
        world.task(kind.__name__, kind("5/h", name=kind.__name__.lower(), cost="cost"))
        world.send_each(kind.__name__, mixed(9, cost=[1, 1, 2], priority=[0, 0, 3]))
    world.task("burst", TokenBucket("1/h", burst=3, name="tokens"))
    world.send_each("burst", [{}] * 4 + [{"eta": 5000}, {"expires": 200}, {"tags": ["t"]}])
    world.task("fair", LeakyBucket("1/10s", name="turns"), fair_by="group")
    world.send_each("fair", mixed(60, group=range(12)))
    each, shared = SlidingLog("9/h", key="user", name="each"), LeakyBucket("1/10s", name="shared")
    world.task("keyed", each, shared)
    world.send_each("keyed", mixed(40, user=range(9)))
    world.task("blocked", LeakyBucket("1/min", key="bot", name="bots"), fair_by="group")
    world.send_each("blocked", mixed(20, group=range(6)))
    world.task("long", Concurrency(2, name="db"))
    running = world.send_each("long", [{"duration": inf}] * 2)
    world.send("long", 3)
    world.task("steered", LeakyBucket("1/h", key="user", name="steered"))
    world.control("pause", "steered", key=0)
    world.control("pause", "steered", key=1, duration=1000)
    world.control("override", "steered", "3/h", key=2, duration=9000)
    world.control("override", "steered", "2/h")
    world.send_each("steered", [{"user": n % 4} for n in range(12)])
    if has_later_options:
        fill_with_later_options(world, mixed)
    world.run(DIES_AT)
    for job in running:
        job.duration = 0


def follow(caller, remaining, resets_in):
    if is_released(throttle.__file__):  # This checkout's own store is thrown away.
        caller.follow("quota", remaining, resets_in)


def fill_with_later_options(world, mixed):
    from throttle import Host, Unique

    world.task("weighted", LeakyBucket("1/10s", name="shares"), fair_by="group", weight="weight")
    world.send_each("weighted", [{"group": n % 3, "weight": 1 + 2 * (n % 3)} for n in range(24)])
    world.task("sized", LeakyBucket("1/h", key="user", name="sized", sized_by="rate"))
    world.send_each("sized", [{"user": n % 2, "rate": f"{3 + n % 2}/h"} for n in range(6)])
    world.task("merged", LeakyBucket("1/h", name="merging"), unique=Unique("id", quiet=1))
    world.send_each("merged", mixed(8, id=range(4)))
    quota = SlidingWindow("9/min", name="quota")
    world.task("followed", quota)
    with_reply = world.caller(quota)
    with_reply.ask(0, 0)
    follow(with_reply, remaining=2, resets_in=3000)
    world.send("followed", 5)
    world.task("learnt", LeakyBucket("60/h", name="learnt", adapt=True, warm_up=5))
    world.send("learnt", 4)
    world.task("hosted", TokenBucket("1/h", burst=2, key=Host(), name="hosts", reserve=1))
    world.send("hosted", 3)
    world.task("timed", LeakyBucket("1/h", name="timed", during={"* * * * *": "2/h"}))
    world.send("timed", 3)
    world.task("trial", LeakyBucket("1/h", name="trial", enforce=False))
    world.send("trial", 3)
    world.task("dropped", LeakyBucket("1/h", name="few", max_waiting=2, overflow="drop-oldest"))
    world.send("dropped", 5)


def describe(world):
    def of_rule(rule):
        totals = {name: rule.totals[name] for name in ("arrived", "started", "succeeded", "lost")}
        pauses = sorted((str(each.key), each.all_keys) for each in rule.pauses)
        return rule.held, rule.running, rule.declared_limit, totals, pauses, len(rule.overrides)

    return {rule.name: of_rule(rule) for rule in world.throttler.status()}


def play(url, has_later_options, between):
    """Return what `between` returns, and what became of the jobs after it."""
    names._named.clear()
    world = NumberedWorld(url, Worker(lease=LEASE))
    fill(world, has_later_options)
    world.worker.dies_at = world.now
    world.workers.clear()
    world.run(RETURNS_AT - world.now)
    found, before = between(world), len(world.started)
    world.add(Worker())
    world.run(2 * LEASE + 5)
    outcome = {"status": describe(world), "starts": {}}
    if has_later_options:
        outcome["changes"] = [(each.action, each.target) for each in world.throttler.changes()]
    world.run(20 * 3600)
    for job in world.started[before:]:
        outcome["starts"].setdefault(job.task, []).append((job.id, job.starts[-1]))
    outcome["status at the end"] = describe(world)
    return found, outcome, world


def copy(store):
    """Return each key's name, TTL and value. The name has the part that all partitions share."""
    client, outer = store.client, store.prefix.partition("{")[0]
    return {
        key.decode().removeprefix(outer): (max(client.pttl(key), 0), client.dump(key))
        for key in client.scan_iter(f"{outer}*", 1000)
    }


def replace(store, copied):
    client, outer = store.client, store.prefix.partition("{")[0]
    for key in client.scan_iter(f"{outer}*", 1000):
        client.delete(key)
    for name, (ttl, value) in copied.items():
        client.restore(outer + name, ttl, value)


def record(url):
    """For a release: return its store, that at each step of a repair, and its own outcome."""
    has_later_options = hasattr(throttle, "Shard")
    stored, outcome, world = play(url, has_later_options, lambda world: copy(world.store))
    repairing = []
    if has_later_options:
        replace(world.store, stored)
        world.skew = DIES_AT + 1 - world.now
        while not repairing or world.store.client.hexists(f"{world.store.prefix}meta", "repair"):
            with suppress(StoreUnavailable):
                world.store.run("repair", "{}", waits=False)
            repairing.append(copy(world.store))
    replace(world.store, {})
    return stored, repairing[:-1], outcome


def bounded():
    return LeakyBucket("1/h", name="bounded", max_waiting=2)


def record_places(url):
    """For the last release: return a store in which producers hold all places."""
    from throttle.store.permits import Reservation

    world = World(url)
    world.task("send", bounded())
    world.send("send")
    world.run(0)
    for name in ("first", "second"):
        Reservation(world.store, name).ask(
            "send", 0, find_demands([("bounded", bounded())], {}, {}), True
        )
    world.stop(world.worker)
    return copy(world.store)


def three_permits():
    return Concurrency(3, name="db", cost="cost")


def record_large_jobs(url, padding):
    """For the last release: return a store with two large jobs. One runs, and has settled."""
    world = World(url, Worker(lease=LEASE))
    world.task("send", three_permits())
    for cost in (1, 3):
        _, new = world._make("send", None, cost=cost, duration=inf)
        new.message += padding
        world.poll(world.worker, [new])
    world.run(1)
    world.settle(world.started[0], "db", 2)
    return copy(world.store)


def record_busy_workers(url, workers, each):
    """For a release: return a store in which many workers have each taken many jobs."""
    world = World(url, *(Worker(lease=LEASE) for _ in range(workers)))
    world.task("send", Concurrency(workers * each, name="db"))
    for worker in world.workers:
        world.poll(worker, [world._make("send", None, duration=inf)[1] for _ in range(each)])
    assert world.status("db").running == workers * each
    return copy(world.store)


def try_to_read(url, prefix):
    """For a release: return its error, or nothing."""
    from throttle.store.address import parse_address
    from throttle.store.script import Store

    try:
        Store(parse_address(url, {}), prefix).call("catalogue", {})
    except StoreUnavailable as error:
        return str(error)
    return ""

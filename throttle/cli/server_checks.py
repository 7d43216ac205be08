"""`check`: the store's server, and what it holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from redis import ResponseError

from throttle.cli.findings import Finding, Level
from throttle.errors import StoreUnavailable
from throttle.formatting import counted, short_span
from throttle.store.admin import integrity
from throttle.store.admin.reports import server_info
from throttle.store.connection.replicas import try_replicas
from throttle.store.connection.script import FAULTS, Store

OLDEST_REDIS = 7
NEARLY_FULL = 0.8
CLOCK_TOLERANCE = 1.0

MOST_FAULTS = 10
REPAIR = "Run `check --repair`."
# Hosted stores that have no `appendonly`, by what INFO's `os` or the host's name contains.
WITHOUT_FILE = ("elasticache", ".cache.amazonaws.com")


def read_info(store: Store) -> dict[str, Any] | None:
    try:
        return server_info(store)
    except StoreUnavailable as error:
        if isinstance(error.__cause__, ResponseError):
            return None
        raise


def version(info: Mapping[str, Any], place: str) -> Finding:
    number = str(info.get("redis_version", "of an unknown version"))
    server = f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {number}"
    major = number.partition(".")[0]
    if major.isdigit() and int(major) < OLDEST_REDIS:
        message = f"The store at {place} is {server}, which is too old."
        return Finding("store", "fault", message, f"Use Redis {OLDEST_REDIS} or later, or Valkey.")
    return Finding("store", "ok", f"The store at {place} is {server}.")


def eviction(info: Mapping[str, Any]) -> Finding:
    policy = info.get("maxmemory_policy")
    fix = "Set maxmemory-policy to noeviction, or point throttle_url at a Redis that has it."
    if policy == "noeviction":
        return Finding("eviction", "ok", "The store evicts nothing.")
    if policy is None:
        return Finding("eviction", "warning", "The store does not tell its eviction policy.", fix)
    if policy.startswith("volatile"):
        message = f"maxmemory-policy is {policy}, which drops no held job and no limiter."
        return Finding("eviction", "ok", message)
    loss = "held jobs and limiters"
    if info.get("maxmemory") == 0:
        message = f"maxmemory-policy is {policy}, which would drop {loss} if maxmemory were set."
        return Finding("eviction", "warning", message, fix)
    message = f"maxmemory-policy is {policy}, so the store drops {loss} when it is full."
    return Finding("eviction", "fault", message, fix)


def memory(info: Mapping[str, Any]) -> Iterator[Finding]:
    if not info.get("maxmemory"):
        return
    share = (info["used_memory"] - info.get("mem_not_counted_for_evict", 0)) / info["maxmemory"]
    message = f"The store uses {share:.0%} of its maxmemory."
    if share < NEARLY_FULL:
        yield Finding("memory", "ok", message)
    else:
        level: Level = "warning" if share < 1 else "fault"
        fix = "Raise maxmemory, or bound the backlog with max_waiting."
        yield Finding("memory", level, f"{message} When full, it holds no new job.", fix)


def persistence(info: Mapping[str, Any], place: str = "") -> Finding:
    if info.get("aof_enabled"):
        return Finding("persistence", "ok", "The store keeps an append-only file.")
    signs = f"{info.get('os', '')} {place}".lower()
    if "memorydb" in signs:
        return Finding("persistence", "ok", "The store is MemoryDB, which logs every write.")
    is_hosted = any(sign in signs for sign in WITHOUT_FILE)
    if is_hosted and info.get("connected_slaves"):
        message = "The store has a replica, which can take over."
        return Finding("persistence", "ok", message)
    fix = "Add a replica with automatic failover: this host has no appendonly."
    if not is_hosted:
        fix = (
            "Set appendonly to yes. On a host that lacks it, add a replica with automatic failover."
        )
    message = (
        "The store has no append-only file. If it crashes, the jobs held since its last snapshot "
        "are lost, or all of them if it takes none."
    )
    return Finding("persistence", "warning", message, fix)


def replicas(store: Store, info: Mapping[str, Any]) -> Iterator[Finding]:
    """Write to the store, and wait for its replicas as a worker would."""
    required = store.replication.required
    wanted = info.get("connected_slaves", 0) if required is None else required
    if not wanted:
        return
    level: Level = "fault" if required else "warning"
    result = "no throttled job starts" if required else "a failover could lose the latest jobs"
    try:
        reached = try_replicas(store.node, f"{store.prefix}probe", wanted)
    except ResponseError:
        fix = "Allow WAIT, or set throttle_replicas = 0."
        yield Finding("replicas", level, f"The store refuses WAIT, so {result}.", fix)
        return
    except FAULTS as error:
        raise store.unavailable(error) from None
    if reached >= wanted:
        yield Finding("replicas", "ok", f"A write has reached {counted(reached, 'replica')}.")
        return
    message = f"A write reached {reached} of {counted(wanted, 'replica')} in time, so {result}."
    fix = "Bring a replica back, or lower throttle_replicas." if required else "Mend the replica."
    yield Finding("replicas", level, message, fix)


def clock(behind: float) -> Finding:
    if behind < CLOCK_TOLERANCE:
        return Finding("clock", "ok", "The store's clock is not behind.")
    message = (
        f"The store's clock has stepped back. No limit refills for another {short_span(behind)}, "
        "until it has caught up."
    )
    fix = "Correct the time on the store's host, and let NTP slew it rather than step it."
    return Finding("clock", "fault", message, fix)


def set_aside(stores: Sequence[Store]) -> Iterator[Finding]:
    """The part of `invariants` that is quick enough for every check."""
    yield from _damage([fault for store in stores for fault in integrity.set_aside(store)], REPAIR)


def _damage(faults: list[str], fix: str) -> Iterator[Finding]:
    for fault in faults[:MOST_FAULTS]:
        yield Finding("integrity", "fault", f"The store is damaged: {fault.rstrip('.')}.", fix)
    if len(faults) > MOST_FAULTS:
        message = f"It has {counted(len(faults) - MOST_FAULTS, 'more fault')}."
        yield Finding("integrity", "fault", message, fix)


def invariants(stores: Sequence[Store], repair: bool) -> Iterator[Finding]:
    damaged = {store: found for store in stores if (found := integrity.check(store))}
    faults = [fault for found in damaged.values() for fault in found]
    if faults and repair:
        lost, count = sum(map(integrity.repair, damaged)), len(faults)
        faults = [fault for store in damaged for fault in integrity.check(store)]
        message = f"Repaired {counted(count, 'fault')}. {counted(lost, 'job')} could not be saved."
        fix = "Send the lost jobs again, and see that the store evicts nothing." if lost else None
        yield Finding("integrity", "warning", message, fix)
    yield from _damage(faults, "Run it again. If this stays, report a bug." if repair else REPAIR)
    if not faults:
        yield Finding("integrity", "ok", "The store's counts, indexes and permits all agree.")

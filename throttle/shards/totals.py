"""Sums what the partitions say of a rule or a queue."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from throttle.errors import StoreUnavailable
from throttle.rules.limits import Limit
from throttle.shards.layout import Layout
from throttle.store.admin.reports import queue_statuses
from throttle.store.admin.snapshots import History, QueueStatus, RuleStatus
from throttle.store.admin.statuses import MOST_BUSIEST, TOTALS
from throttle.store.connection.script import Store
from throttle.store.partitions import MAIN, describe_partitions, shard_of

MOST_CONTROLS = 100
StatusWithHistory = tuple[RuleStatus, History]

_SUMMED = (
    *("held", "running", "callers", "total_wait"),
    *("rate_in", "rate_out", "units_in", "units_out", "growth", "batches_out"),
)
_SERIES = ("arrivals", "starts", "units_arrived", "units_started")


def rule_total(
    layout: Layout, name: str, read: Callable[[Store], StatusWithHistory], unknown: RuleStatus
) -> StatusWithHistory:
    """`unknown` stands for the rule if no partition of its home answers."""
    places, homes = layout.places_of(name), layout.homes_of([name])
    if places == [MAIN] and not layout.map.servers:
        return read(layout.stores.main)
    parts: dict[str, StatusWithHistory] = {}
    for store in layout.answering(places):
        try:
            parts[store.partition] = read(store)
        except StoreUnavailable:
            continue
    everywhere = [status for status, _ in parts.values()]
    at_home = [status for each, (status, _) in parts.items() if each in homes] or [unknown]
    shard = shard_of(layout.map.home(name))
    status = replace(
        at_home[0],
        **_counts([unknown, *everywhere]),
        **_controls(at_home),
        shard=shard.name if shard else None,
        ways=shard.ways if shard else 1,
        moving=layout.map.is_moving(name),
        missing=describe_partitions(set(places) - set(parts)),
    )
    home_first = sorted(parts, key=lambda each: each not in homes)  # Only it has the limits.
    return status, _history([parts[each][1] for each in home_first])


def unknown_status(name: str, declared: Limit, tasks: list[str], keyed: bool) -> RuleStatus:
    kind, limit = declared.kind.title().replace("_", ""), str(declared)
    return RuleStatus(
        *(name, kind, tasks, keyed, limit, limit, declared.per_second, declared.max_waiting),
        held=0,
        running=0,
        paused=False,
        rate_in=0.0,
        rate_out=0.0,
        oldest_wait=None,
        time_to_drain=None,
        totals=dict.fromkeys(TOTALS, 0),
        waits={},
        total_wait=0.0,
        busiest_keys=[],
        pauses=[],
        overrides=[],
        enforced=not declared.unenforced,
        adaptive=declared.floor is not None,
    )


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _counts(parts: Sequence[RuleStatus]) -> dict[str, Any]:
    found: dict[str, Any] = {name: sum(getattr(each, name) for each in parts) for name in _SUMMED}
    for name in ("totals", "waits"):
        tables = [getattr(each, name) for each in parts]
        found[name] = {key: sum(table.get(key, 0) for table in tables) for key in tables[-1]}
    batched = sum(each.batches_out * (each.batch_size or 0) for each in parts)
    found["batch_size"] = batched / found["batches_out"] if batched else None
    return found | {"oldest_wait": _most(each.oldest_wait for each in parts)}


def _controls(parts: Sequence[RuleStatus]) -> dict[str, Any]:
    """Every way has a copy of a control for all keys."""
    pauses = {(not x.all_keys, x.task, x.key): x for each in parts for x in each.pauses}
    overrides = {(not x.all_keys, x.key): x for each in parts for x in each.overrides}
    keys = [key for each in parts for key in each.busiest_keys]
    return {
        "keyed": any(each.keyed for each in parts),
        "paused": all(each.paused for each in parts),
        "pauses": sorted(pauses.values(), key=lambda x: not x.all_keys)[: MOST_CONTROLS + 1],
        "overrides": sorted(overrides.values(), key=lambda x: not x.all_keys)[: MOST_CONTROLS + 1],
        "busiest_keys": sorted(keys, key=lambda x: (-(x.would_wait or 0), -x.held))[:MOST_BUSIEST],
        "key_pauses": sum(each.key_pauses for each in parts),
        "key_overrides": sum(each.key_overrides for each in parts),
        "set_limits": sum(each.set_limits for each in parts),
        "would_wait": _most(each.would_wait for each in parts),
    }


def _history(parts: Sequence[History]) -> History:
    """They were read one after another, so they may begin a second apart."""
    if not parts:
        return History(0, [], [])
    first = parts[0]
    sums = {name: [0] * len(first.starts) for name in _SERIES}
    for name, series in sums.items():
        for part in parts:
            for index, value in enumerate(getattr(part, name), part.start - first.start):
                if 0 <= index < len(series):
                    series[index] += value
    return replace(first, **sums)  # type: ignore[arg-type]


def queue_totals(layout: Layout, queues: Sequence[str]) -> list[QueueStatus]:
    by_name: dict[str, list[QueueStatus]] = {}
    for store in layout.answering():
        for status, _ in queue_statuses(store, queues):
            by_name.setdefault(status.name, []).append(status)
    return [
        QueueStatus(
            name,
            sum(each.held for each in parts),
            max(each.workers for each in parts),
            any(each.needs_worker for each in parts),
            describe_partitions(layout.missing),
        )
        for name, parts in sorted(by_name.items())
    ]

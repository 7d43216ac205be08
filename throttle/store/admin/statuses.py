"""Reads a rule's counters, controls and history into snapshots. Nothing here scans the backlog."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from throttle.rules.limits import Limit
from throttle.rules.quantities import format_number
from throttle.store.admin.history import growth, past_limits, read_series, traffic
from throttle.store.admin.limiters import binding_quota, read_limiters, resized
from throttle.store.admin.pauses import read_pause
from throttle.store.admin.schedules import schedule_status
from throttle.store.admin.snapshots import (
    History,
    KeyStatus,
    OverrideStatus,
    QuotaStatus,
    RuleStatus,
    Side,
)
from throttle.store.connection.script import Store, compact, seconds
from throttle.store.wire.placement import decode_limit
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token

TOTALS = (
    *("arrived", "started", "succeeded", "failed", "retried", "ignored", "rejected", "deferred"),
    *("returned", "lost", "unused", "refused", "invalid", "exhausted", "expired", "revoked"),
    *("requeued", "merged", "would_hold"),
)
LONGEST_HISTORY = 900
SHORTEST_RATE_WINDOW = 10
MOST_BUSIEST = 20


def rule_status(
    store: Store,
    name: str,
    declared: Limit,
    tasks: list[str],
    keyed: bool,
    history: int = 0,
    only: str | None = None,
    pool: Sequence[str] = (),
) -> tuple[RuleStatus, History]:
    """Return a rule's status, without its forecast, and its last `history` seconds.

    `only` is a task to narrow it to, and `pool` has the tokens of its AnyOf's keys.
    """
    # A slow rule needs a longer look back before its rate shows.
    window = int(min(max(SHORTEST_RATE_WINDOW, 5 / (declared.per_second or 1)), LONGEST_HISTORY))
    fields = compact(
        tasks=[to_token(task) for task in tasks],
        only=only and to_token(only),
        minutes=max(history, window) // 60 + 1,
    )
    found = store.call("status", {"rule": to_token(name), **fields})[0]
    lanes = [found]
    while "next" in lanes[-1]:
        more = compact(rule=to_token(name), only=fields.get("only"), next=lanes[-1]["next"])
        lanes.append(store.call("status", more)[0])
    counters = dict(found["fields"])
    for total in ("arrived", "started"):
        counters[total] = int(counters.get(total, 0)) + int(counters.get("granted", 0))
    notable = dict.fromkeys([*found.get("hit", ()), *found["busiest"], *pool])
    keys = [key for key in notable if key != ALL]
    keyed, keys = keyed or bool(keys), keys[:MOST_BUSIEST]
    whole, *busiest = (x for x, _ in read_limiters(store, [(name, k, tasks) for k in (ALL, *keys)]))
    # Each key has its own warm-up and adapts by itself, so a keyed rule shows their ceiling.
    limit = resized(declared, whole.get("ceiling" if keyed else "limit"))
    source = whole.get("ceiling_source" if keyed else "source", "declared")
    now = int(found["now"]) / 1e6
    schedule = schedule_status(declared, now)
    override = next((each for each in found["overrides"] if each["key"] == ALL), None)
    ends_in = None
    if override and source == "override":
        ends_in = _override(override).remaining
    elif schedule and source in ("declared", "schedule"):
        ends_in = schedule.changes_in

    pauses = [
        read_pause(each)
        for each in sorted(found["pauses"], key=lambda each: (each["key"], each.get("task", "")))
    ]
    stopped = {pause.task for pause in pauses if pause.all_keys}
    paused = None in stopped or (bool(tasks) and stopped >= set([only] if only else tasks))
    series, second = read_series(found), int(now)
    recent = traffic(series, second, window)
    batches, batched = (
        sum(count for at, count in series[letter].items() if second - window <= at < second)
        for letter in "bj"
    )
    is_enforced = whole.get("is_enforced", not declared.unenforced)
    would_waits = [wait for at, wait in series["w"].items() if at >= second - LONGEST_HISTORY]
    bounds = [*map(format_number, found["bounds"]), "+Inf"]
    waits = accumulate(int(counters.get(f"wait{i + 1}", 0)) for i in range(len(bounds)))
    status = RuleStatus(
        name=name,
        kind=declared.kind.title().replace("_", ""),
        tasks=tasks,
        keyed=keyed,
        limit=limit_text(limit, source),
        declared_limit=str(declared),
        limit_per_second=limit.per_second,
        max_waiting=declared.max_waiting,
        held=sum(page["held"] for page in lanes) if only else int(counters.get("held", 0)),
        running=int(counters.get("running", 0)),
        paused=paused or "paused_by_schedule" in whole,
        rate_in=sum(recent.arrivals) / window,
        rate_out=sum(recent.starts) / window,
        oldest_wait=seconds(max((x["oldest"] for x in lanes if "oldest" in x), default=None)),
        time_to_drain=0.0,
        totals={outcome: int(counters.get(outcome, 0)) for outcome in TOTALS},
        waits=dict(zip(bounds, waits, strict=True)),
        total_wait=int(counters.get("waited_ms", 0)) / 1000,
        busiest_keys=[_key(declared, tasks, *each) for each in zip(keys, busiest, strict=True)],
        pauses=pauses,
        overrides=[_override(each) for each in found["overrides"]],
        limit_source=source,
        limit_ends_in=ends_in,
        batches_out=batches / window,
        batch_size=batched / batches if batches else None,
        units_in=sum(recent.units_arrived) / window,
        units_out=sum(recent.units_started) / window,
        callers=whole.get("callers", 0),
        key_pauses=found["key_pauses"],
        key_overrides=found["key_overrides"],
        set_limits=found["set_limits"],
        enforced=is_enforced,
        would_wait=None if is_enforced else max(would_waits, default=0) / 1e6,
        quota=None if keyed else _quota(whole),
        disagreement=_sides(found["sides"]),
        growth=growth(series, second, window) if int(counters.get("held", 0)) else 0.0,
        schedule=schedule,
        adaptive=declared.floor is not None,
    )
    is_lowered = not keyed and (status.adaptive or declared.warm_up)
    limits = past_limits(
        series,
        range(second - history, second),
        declared,
        decode_limit(override["limit"]) if override else None,
        limit if is_lowered else None,
    )
    return status, replace(traffic(series, second, history), limits=limits)


def _sides(found: list[dict[str, Any]]) -> list[Side]:
    """Workers of several manifests may be on one side."""
    by_limit: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for each in found:
        limit = decode_limit(each["limit"])
        by_limit[limit.kind.title().replace("_", ""), str(limit)].append(each)
    return [
        Side(
            kind,
            limit,
            sum(each["workers"] for each in group),
            sorted({to_text(host) for each in group for host in each["hosts"] if host}),
        )
        for (kind, limit), group in by_limit.items()
    ]


def key_statuses(
    store: Store, name: str, declared: Limit, tasks: list[str], keys: Sequence[str]
) -> list[KeyStatus]:
    """`keys` are tokens."""
    found = read_limiters(store, [(name, key, tasks) for key in keys])
    return [_key(declared, tasks, key, each) for key, (each, _) in zip(keys, found, strict=True)]


def limit_in_force(
    store: Store, name: str, declared: Limit, key: str
) -> tuple[str, str, QuotaStatus | None]:
    """Return one limiter's limit, its source, and a quota that binds. `key` is a token."""
    [(found, _)] = read_limiters(store, [(name, key, ())])
    return *_in_force(declared, found), _quota(found)


def _quota(found: dict[str, Any]) -> QuotaStatus | None:
    quota = binding_quota(found)
    return QuotaStatus(quota.name, quota.remaining, quota.resets_in or 0.0) if quota else None


def _in_force(declared: Limit, found: dict[str, Any]) -> tuple[str, str]:
    source = found.get("source", "declared")
    return limit_text(resized(declared, found.get("limit")), source), source


def _key(declared: Limit, tasks: list[str], token: str, found: dict[str, Any]) -> KeyStatus:
    key, (limit, source) = from_token(token), _in_force(declared, found)
    by_task = [any(map(_is_set, ends)) for ends in found["tasks_paused"]]
    is_paused = any(map(_is_set, found["paused"])) or "paused_by_schedule" in found
    return KeyStatus(
        key=key,
        held=round(found.get("waiting", 0)),
        paused=is_paused or (bool(tasks) and all(by_task)),
        limit=limit,
        limit_source=source,
        pauses=[*map(read_pause, found["own_pauses"])],
        override=next((_override(x) for x in found["overrides"] if x["key"] != ALL), None),
        would_wait=None if found.get("is_enforced", True) else found.get("would_wait", 0) / 1e6,
        quota=_quota(found),
        set_limit=str(resized(declared, found["set_limit"])) if "set_limit" in found else None,
        callers=found.get("callers", 0),
    )


def _is_set(ends: float | bool) -> bool:
    return ends is False or ends > 0


def limit_text(limit: Limit, source: str) -> str:
    if source in ("warm-up", "adapted"):
        count, burst = (each and _rounded(each) for each in (limit.count, limit.burst))
        limit = replace(limit, count=count or 0, burst=burst)
    return str(limit)


def _rounded(amount: float) -> float:
    return round(amount) if amount >= 100 else float(f"{amount:.3g}")


def _which(control: dict[str, Any]) -> tuple[bool, Any]:
    return (True, None) if control["key"] == ALL else (False, from_token(control["key"]))


def _override(found: dict[str, Any]) -> OverrideStatus:
    remaining = seconds(found.get("ends") or None)
    return OverrideStatus(*_which(found), str(decode_limit(found["limit"])), remaining)

"""Rules' statuses and pages of their keys, over all partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from throttle.client.forecasts import Forecaster
from throttle.client.targets import Directory
from throttle.rules.limits import Limit
from throttle.store.controls import Scope
from throttle.store.keys import first_of, page
from throttle.store.snapshots import KeyStatus
from throttle.store.statuses import key_statuses, rule_status
from throttle.store.stores import by_store
from throttle.store.totals import Reading, rule_total, unknown_status


def statuses(known: Directory, scope: Scope | None, seconds: int) -> list[Reading]:
    """Return the status of each rule in `scope`, or of all, with so much history."""
    limits = scope.limits if scope else known.limits
    only = scope.name if scope and scope.kind == "task" else None

    def read(name: str) -> Reading:
        about = name, limits[name], known.tasks_of(name), known.is_keyed(name)
        status, history = rule_total(
            known.layout,
            name,
            lambda store: rule_status(store, *about, seconds, only),
            unknown_status(*about),
        )
        return replace(status, per_host=known.is_per_host(name)), history

    found = [read(name) for name in sorted(limits)]
    backlogged = [status.name for status, _ in found if status.held and not status.missing]
    drains = Forecaster(known).of_rules(backlogged, only) if backlogged else {}
    drains |= {status.name: {"time_to_drain": None} for status, _ in found if status.missing}
    return [(replace(each, **drains.get(each.name, {})), past) for each, past in found]


def keys(
    known: Directory, name: str, declared: Limit, match: str, after: str | None, limit: int
) -> list[KeyStatus]:
    layout, tasks, lanes = known.layout, known.tasks_of(name), known.select(name).lanes
    homes = layout.homes_of([name])
    layout.require(homes)
    pages = []
    for store in layout.answering({*homes, *(lane.partition for lane in lanes)}):
        own = [lane.id for lane in lanes if lane.partition == store.partition]
        pages.append(page(store, name, tasks, own, match, after, limit))
    return of_keys(known, name, declared, first_of(pages, limit))


def of_keys(known: Directory, name: str, declared: Limit, tokens: Sequence[str]) -> list[KeyStatus]:
    layout, tasks = known.layout, known.tasks_of(name)
    layout.require(each for token in tokens for each in layout.homes_of([name], token))
    stores = [layout.of_limiter(name, token) for token in tokens]
    return by_store(
        stores, tokens, lambda store, some: key_statuses(store, name, declared, tasks, some)
    )

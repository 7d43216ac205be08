"""Rules' statuses and pages of their keys, over all partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from heapq import nsmallest

from throttle.client.forecasts import Forecaster
from throttle.client.targets import Directory
from throttle.rules.limits import Limit
from throttle.store.controls import Scope
from throttle.store.keys import first_of, page
from throttle.store.snapshots import KeyStatus
from throttle.store.statuses import key_statuses, rule_status
from throttle.store.stores import by_store
from throttle.store.tokens import to_token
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
        return known.hiding.of_rule(replace(status, per_host=known.is_per_host(name))), history

    found = [read(name) for name in sorted(limits)]
    backlogged = [status.name for status, _ in found if status.held and not status.missing]
    drains = Forecaster(known).of_rules(backlogged, only) if backlogged else {}
    drains |= {status.name: {"time_to_drain": None} for status, _ in found if status.missing}
    return [(replace(each, **drains.get(each.name, {})), past) for each, past in found]


def keys(
    known: Directory, name: str, declared: Limit, match: str, after: str | None, limit: int
) -> list[KeyStatus]:
    known.layout.require(known.layout.homes_of([name]))
    if known.hiding.hides_rule(name):
        return of_keys(known, name, declared, _by_digest(known, name, match, after, limit))
    # The keys under which a task is paused may be those of another, hidden rule.
    tasks = [task for task in known.tasks_of(name) if not known.hiding.hides_task(task)]
    pages = [
        page(store, name, tasks, lanes, match, after, limit)
        for store, lanes in known.lanes_by_store(name)
    ]
    return of_keys(known, name, declared, first_of(pages, limit))


def _by_digest(known: Directory, name: str, match: str, after: str | None, limit: int) -> list[str]:
    """Return a page of hidden keys. To match or order them by their text would give it away."""
    digest = known.hiding.digest
    tokens = {digest(token): token for token in known.listed_keys(name)}
    whole, past = digest(to_token(match)), "" if after is None else digest(after)
    wanted = (each for each in tokens if each > past and (each.startswith(match) or each == whole))
    return [tokens[each] for each in nsmallest(limit, wanted)]


def of_keys(known: Directory, name: str, declared: Limit, tokens: Sequence[str]) -> list[KeyStatus]:
    layout, tasks = known.layout, known.tasks_of(name)
    layout.require(each for token in tokens for each in layout.homes_of([name], token))
    stores = [layout.of_limiter(name, token) for token in tokens]
    found = by_store(
        stores, tokens, lambda store, some: key_statuses(store, name, declared, tasks, some)
    )
    return [known.hiding.of_key(name, each) for each in found]

"""The range of the limits that a rule's keys have now."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from math import inf

from throttle.errors import StoreUnavailable
from throttle.rules.limits import Limit
from throttle.store.admin.limiters import read_limiters, resized
from throttle.store.admin.snapshots import KeyLimits
from throttle.store.admin.statuses import limit_text
from throttle.store.connection.script import Store
from throttle.store.wire.tokens import ALL, to_token


def key_limits(
    stores: Iterable[Store], name: str, declared: Limit, has_set_limits: bool
) -> KeyLimits | None:
    """Return None unless the rule lets its keys differ, and one has a limit of its own."""
    has_own = has_set_limits or declared.sized or declared.limits
    if not (has_own or declared.floor is not None or declared.warm_up):
        return None
    listed = sorted((declared.limits or {}).items(), key=lambda each: _size(each[1]))
    extremes = [to_token(listed[0][0]), to_token(listed[-1][0]), ALL] if listed else []
    limits: list[tuple[Limit, str]] = []
    for store in stores:
        with suppress(StoreUnavailable):  # The rule's status says what is missing.
            keys = {*store.call("some_keys", {"rule": to_token(name)})[0]["keys"], *extremes}
            limits += [
                (resized(declared, found.get("limit")), found.get("source", "declared"))
                for found, _ in read_limiters(store, [(name, key, ()) for key in keys])
            ]
    sources = sorted({source for _, source in limits} - {"declared", "schedule", "override"})
    limits.sort(key=lambda each: _size(each[0]))
    if not (sources or (listed and limits and limits[0][0] != limits[-1][0])):
        return None
    return KeyLimits(limit_text(*limits[0]), limit_text(*limits[-1]), sources or ["declared"])


def _size(limit: Limit) -> float:
    return inf if limit.unlimited else limit.per_second or limit.count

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
from throttle.store.wire.tokens import to_token


def key_limits(stores: Iterable[Store], name: str, declared: Limit) -> KeyLimits | None:
    """Return None unless the rule lets its keys differ, and one has a limit of its own."""
    if not (declared.floor is not None or declared.warm_up or declared.sized or declared.limits):
        return None
    limits: list[tuple[Limit, str]] = []
    for store in stores:
        with suppress(StoreUnavailable):  # The rule's status says what is missing.
            keys = dict.fromkeys(store.call("some_keys", {"rule": to_token(name)})[0]["keys"])
            limits += [
                (resized(declared, found.get("limit")), found.get("source", "declared"))
                for found, _ in read_limiters(store, [(name, key, ()) for key in keys])
            ]
    sources = sorted({source for _, source in limits} - {"declared", "schedule", "override"})
    if not sources:
        return None
    limits.sort(key=lambda each: _size(each[0]))
    return KeyLimits(limit_text(*limits[0]), limit_text(*limits[-1]), sources)


def _size(limit: Limit) -> float:
    return inf if limit.unlimited else limit.per_second or limit.count

"""Keeps the shards as the map says: opens their gates, and forgets those that are left empty."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from throttle.store.connection.script import Relocated, Store
from throttle.store.partitions import home_at, partitions_of
from throttle.store.stores import Stores
from throttle.store.wire.tokens import to_token


def set_gates(stores: Stores, partition: str, rules: Iterable[str]) -> None:
    """Set the gates of the rules that belong here, as in a new shard or one that lost its data."""
    found, by_state = stores.map, defaultdict[str, dict[str, str]](dict)
    for name in rules:
        entry = found.rules.get(name)
        if entry and home_at(partition) == (entry.home if entry.target is None else entry.target):
            state = "open" if entry.target is None else "closed"
            by_state[state][to_token(name)] = entry.generation
    for state, generations in by_state.items():
        with suppress(Relocated):  # The map has changed since it was read.
            stores[partition].call("gate", {"rules": generations, "state": state})


def retire(stores: Stores, home: str) -> None:
    """Take an unused shard off the map, if it is empty."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for partition in partitions_of(home):
        found = stores[partition].call("vacate", {})[0]
        if not found:
            return
        for rule, counters in dict(found["counters"]).items():
            totals[rule].update({name: int(amount) for name, amount in counters.items()})
    stores.main.call("retire", {"home": home, "counters": totals})


def clear(store: Store) -> None:
    """Delete what a retired shard's partition has left, if the caller was its last worker."""
    store.call("vacate", {"clear": True})

"""Brings a store from an earlier format to today's. `lua/dispatch/rebuild.lua` does the steps.

It begins once no old worker or lease is live in any partition. Then all of them get the new mark,
which old code refuses. They are rebuilt one by one, the main one last.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple

from throttle.errors import StoreUnavailable
from throttle.formatting import counted
from throttle.shards.map import ShardMap
from throttle.store.connection.script import FORMAT, Store, StoreOutdated, compact
from throttle.store.partitions import home_at
from throttle.store.stores import Stores

logger = logging.getLogger("throttle")


class OldReleaseLive(StoreUnavailable):
    """A worker or a lease of an earlier release is live, so the migration must wait."""


class State(NamedTuple):
    """One partition's. See lua/calls/admin/migrate.lua."""

    state: str
    jobs: int
    done: int
    live: dict[str, int] | None = None
    map: dict[str, Any] | None = None

    @property
    def is_old(self) -> bool:
        return self.state == "old"

    @property
    def is_current(self) -> bool:
        return self.state == "current"


def _ask(store: Store, advance: bool = False) -> State:
    return State(**store.call("migrate", compact(advance=advance or None))[0])


def _require_no_old_owners(store: Store, state: State) -> None:
    if not (state.live and state.live["wait"]):
        return
    kinds = {"workers": "worker", "callers": "lease"}
    owners = [counted(state.live[kind], word) for kind, word in kinds.items() if state.live[kind]]
    raise OldReleaseLive(
        f"{store} is still in use by an earlier release of celery-throttler "
        f"({' and '.join(owners)}), so it cannot be migrated yet. Stop the old workers and callers "
        f"of acquire. Any that were killed count as live for up to "
        f"{ceil(state.live['wait'] / 1e6):,} s more."
    ) from None


def survey(stores: Stores) -> dict[Store, State | StoreUnavailable]:
    """Return each partition's state, the main one's first. It changes nothing."""
    main = _ask(stores.main)
    assert main.map is not None
    shards = stores.learn(ShardMap.read(main.map))
    others = stores.gather(shards.partitions()[1:], _ask)
    return {stores.main: main} | {
        stores[name]: found
        for name, found in others.items()
        if isinstance(found, State) or home_at(name) not in shards.unused
    }


def require_ready(found: dict[Store, State | StoreUnavailable]) -> None:
    """Raise if an old worker or lease is live, or may be in a partition that does not answer."""
    for store, state in found.items():
        if isinstance(state, State):
            _require_no_old_owners(store, state)
    for state in found.values():
        if isinstance(state, StoreUnavailable):
            raise StoreOutdated(f"The store cannot be migrated until all of it answers. {state}")


def unfinished(found: dict[Store, State | StoreUnavailable]) -> dict[Store, State]:
    return {
        store: state
        for store, state in found.items()
        if isinstance(state, State) and not state.is_current
    }


def _advance(store: Store) -> State:
    state = _ask(store, advance=True)
    _require_no_old_owners(store, state)  # One may have started since the survey.
    return state


def _steps(store: Store) -> Iterator[State]:
    while not (state := _advance(store)).is_current:
        yield state


def _begin(states: dict[Store, State]) -> None:
    for store, state in states.items():
        if state.is_old:
            _advance(store)


def migrate(stores: Stores, progress: Callable[[int, int | None], None]) -> dict[Store, State]:
    """Migrate all partitions, however long it takes. Return those that needed it, as they were."""
    found = survey(stores)
    require_ready(found)
    states = unfinished(found)
    _begin(states)
    done, total = 0, sum(state.jobs for state in states.values())
    for store in reversed(states):
        for state in _steps(store):
            progress(done + state.done, total)
        done += states[store].jobs
    return states


def help_along(store: Store, patience: float) -> None:
    """Migrate a partition for a call that has to write to it. Raise if that takes too long.

    Once the migration has begun, a shard that is down or still in old use holds up no other.
    """
    ends, stores = time.monotonic() + patience, store.stores or Stores(store)
    if store is not stores.main and not _ask(store).is_old:
        return _finish(store, ends)
    found = survey(stores)
    states = unfinished(found)
    if stores.main in states and states[stores.main].is_old:
        require_ready(found)
        logger.info("%s is being migrated to format %d.", stores.main, FORMAT)
        _begin(states)
    for shard in states if store is stores.main else ():
        if shard is not store:
            with suppress(StoreUnavailable):
                _finish(shard, ends)
    return _finish(store, ends)


def _finish(store: Store, ends: float) -> None:
    for state in _steps(store):
        if time.monotonic() > ends:
            raise StoreOutdated(
                f"{store} is being migrated from an earlier release's format, with {state.done:,} "
                f"of {counted(state.jobs, 'job')} done. Workers go on with that, and so does "
                "`celery throttle migrate`."
            ) from None

"""A job's permits as its pool process has them, and renewing them when they have gone stale."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from throttle.errors import StoreUnavailable
from throttle.rules.keys import Key
from throttle.settings import read_settings
from throttle.store.connection.script import Store
from throttle.store.permits import regrant_job
from throttle.store.stores import Stores

SHORTEST_PATIENCE, LONGEST_PATIENCE = 1.0, 5.0
LONGEST_SILENCE = 1.0  # The store keeps a waiting job's turn for only this long. See regrant.lua.
_stores: WeakKeyDictionary[Any, Stores] = WeakKeyDictionary()


class Grant(NamedTuple):
    """Moments are on the monotonic clock, which all of a machine's processes share."""

    task: str
    worker: str
    token: str
    cell: int  # See `progress`.
    stale_at: float
    lifetime: float
    accept_by: float
    time_limit: float | None
    returns: int
    refusals: int
    waited: float
    keys: Mapping[str, Key]
    partition: str
    server: str


def store_of(app: Any, grant: Grant) -> Store:
    if app not in _stores:
        _stores[app] = read_settings(app).stores()
    return _stores[app].at(grant.partition, grant.server)


def patience(lateness: float, time_limit: float | None) -> float:
    """Return how long a job may keep its slot while it waits for new permits.

    Going back would repeat whatever made it late, so it is worth a wait of that order.
    """
    longest = min(LONGEST_PATIENCE, time_limit / 10) if time_limit else LONGEST_PATIENCE
    return min(max(SHORTEST_PATIENCE, 2 * lateness), longest)


def regrant(store: Store, grant: Grant) -> Grant | None:
    """Wait for fresh permits. Return None if the job should go back instead."""
    now, lifetime = time.monotonic(), grant.lifetime
    give_up_at = now + patience(now - grant.stale_at, grant.time_limit)
    while True:
        asked_at = time.monotonic()
        try:
            is_granted, wait = regrant_job(store, grant.worker, grant.token, grant.task)
        except StoreUnavailable:  # The worker's main process logs that.
            return None
        if wait > 0 and asked_at + wait > give_up_at:
            return None
        if wait > 0:
            time.sleep(wait if is_granted else min(wait, LONGEST_SILENCE))
        if is_granted:
            if time.monotonic() <= (stale_at := asked_at + wait + lifetime):
                return grant._replace(stale_at=stale_at, lifetime=lifetime)
            lifetime *= 2  # So that even an overloaded machine starts it at last.
        elif asked_at > give_up_at:
            return None

"""A `Throttler` on a simulation's store and clock, which leaves the app's own servers alone."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from math import inf
from typing import Any

from celery.backends.base import DisabledBackend

from throttle.client.acquire import Callers
from throttle.client.enqueue.sender import reporting
from throttle.client.routing import Router
from throttle.client.throttler import Throttler, read_timeout
from throttle.errors import BacklogFull, InvalidRule
from throttle.rules.demands import Demand
from throttle.rules.quantities import Duration
from throttle.settings import Settings
from throttle.store.permits import Caller
from throttle.store.script import Store
from throttle.store.stores import Stores
from throttle.testing.app_fleet import AppFleet
from throttle.testing.fleet import LONG_LEASE


class _WithoutBackend:
    """A task or an app, but for where it writes results."""

    def __init__(self, real: Any, backend: Any) -> None:
        self._real = real
        self.backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _OfflineApp(_WithoutBackend):
    @property
    def tasks(self) -> dict[str, Any]:
        return {
            name: _WithoutBackend(task, self.backend) for name, task in self._real.tasks.items()
        }

    def connection_for_write(self, **_: Any) -> None:
        raise InvalidRule("A simulation has no broker to hand jobs to. Use purge.")


class SimulatedThrottler(Throttler):
    def __init__(self, fleet: AppFleet, settings: Settings) -> None:
        super().__init__(_OfflineApp(fleet.app, DisabledBackend(fleet.app)))
        self._fleet = fleet
        self._settings = settings

    @property
    def _store(self) -> Store:
        """Each use sees all that was sent, and may let a held job start."""
        self._fleet.flush()
        self._fleet.wake()
        return self._fleet.store

    @cached_property
    def _simulated_callers(self) -> Callers:
        return _SimulatedCallers(self._fleet, self._settings.host)

    @property
    def _callers(self) -> Callers:
        self._fleet.flush()
        return self._simulated_callers

    def _is_enabled(self) -> bool:
        return True

    def enqueue(self, signature: Any, *, timeout: Duration | None = 0) -> Any:
        return self._app.AsyncResult(
            self._hold(signature, read_timeout(timeout)), self._app.backend
        )

    def enqueue_many(self, signatures: Iterable[Any], *, timeout: Duration | None = 0) -> list[str]:
        patience = read_timeout(timeout)
        with reporting() as progress:
            for signature in signatures:
                progress.accepted.append(self._hold(signature, patience))
        return progress.accepted

    def _hold(self, signature: Any, patience: float) -> str:
        fleet, clock = self._fleet, self._fleet.clock
        deadline = clock.now + patience
        while True:
            task_id, discard = fleet.send(signature, at_once=True)
            if not (discard and discard.error):
                return task_id
            until = min(deadline, clock.next_time())
            if not isinstance(discard.error, BacklogFull) or clock.now >= deadline or until == inf:
                raise discard.error
            clock.advance(until - clock.now)


class _SimulatedCallers(Callers):
    def __init__(self, fleet: AppFleet, host: str) -> None:
        super().__init__(Router(Stores(fleet.store), LONG_LEASE), LONG_LEASE, host)
        self.now = lambda: fleet.clock.now
        self.sleep = fleet.clock.advance

    def store_for(self, demands: list[Demand]) -> Store:
        """A simulation keeps every shard in the main partition."""
        return self.router.stores.main

    def keep_alive(self, caller: Caller) -> None:
        """Its lease outlasts the simulation."""

"""A `Throttler` on a simulation's store and clock, which leaves the app's own servers alone."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import inf
from typing import Any

from celery.backends.base import DisabledBackend

from throttle.client.acquire import Callers
from throttle.client.acquirer import Acquirer
from throttle.client.connection import Connection
from throttle.client.control import Control
from throttle.client.enqueue.capture import Publication, forget
from throttle.client.enqueue.enqueuer import Enqueuer
from throttle.client.enqueue.holder import reporting
from throttle.client.enqueue.outlet import Outlet
from throttle.client.enqueue.sender import send_each
from throttle.client.enqueue.signatures import require_several
from throttle.client.inspect import Inspector
from throttle.client.targets import Directory
from throttle.client.throttler import Throttler
from throttle.errors import BacklogFull, InvalidRule
from throttle.rules.demands import Demand
from throttle.rules.quantities import Duration, parse_timeout
from throttle.settings import Settings
from throttle.shards.routing import Router
from throttle.store.connection.script import Store
from throttle.store.partitions import MAIN
from throttle.store.permits import Caller
from throttle.store.producers import Place
from throttle.store.stores import Stores
from throttle.store.wire.jobs import Discard, NewJob
from throttle.store.wire.placement import TaskSpec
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


class SimulatedThrottler(Throttler):
    def __init__(self, fleet: AppFleet, settings: Settings) -> None:
        self._connection = connection = _SimulatedConnection(fleet, settings)
        self._enqueuer = _SimulatedEnqueuer(connection, fleet)
        self._acquirer = _SimulatedAcquirer(connection, fleet)
        self._inspector = Inspector(connection)
        self._control = _SimulatedControl(connection)


class _SimulatedConnection(Connection):
    def __init__(self, fleet: AppFleet, settings: Settings) -> None:
        super().__init__(_OfflineApp(fleet.app, DisabledBackend(fleet.app)))
        self._fleet = fleet
        self.settings = settings

    @property
    def store(self) -> Store:
        """Each use sees all that was sent, and may let a held job start."""
        self._fleet.flush()
        self._fleet.wake()
        return self._fleet.store

    def is_enabled(self) -> bool:
        return True


class _SimulatedControl(Control):
    """A simulation keeps every shard in the main partition."""

    def migrate(self, *_: object, **__: object) -> list[str]:
        return []

    def _settle_new_rules(self, known: Directory) -> bool:
        return False

    def _requeue(self, *_: object, **__: object) -> int:
        raise InvalidRule("A simulation has no broker to hand jobs to. Use purge.")


class _SimulatedAcquirer(Acquirer):
    def __init__(self, connection: Connection, fleet: AppFleet) -> None:
        super().__init__(connection)
        self._fleet = fleet
        self._simulated_callers = _SimulatedCallers(fleet, connection.settings.host)

    @property
    def _callers(self) -> Callers:
        self._fleet.flush()
        return self._simulated_callers

    def _uses_store(self) -> bool:
        return True


class _SimulatedEnqueuer(Enqueuer):
    def __init__(self, connection: Connection, fleet: AppFleet) -> None:
        super().__init__(connection)
        self._fleet = fleet

    @cached_property
    def _outlet(self) -> Outlet:
        return _SimulatedOutlet(self._fleet)

    def _holds_jobs(self) -> bool:
        return True

    def enqueue(self, signature: Any, timeout: Duration | None) -> Any:
        with self._fleet.courier.sending():
            task_id = forget(super().enqueue(signature, timeout))
        app = self._connection.app
        return app.AsyncResult(task_id, app.backend)

    def enqueue_many(self, signatures: Iterable[Any], timeout: Duration | None) -> list[str]:
        """It sends no bundles, since only one thread may move the clock."""
        require_several(signatures)
        patience = parse_timeout(timeout)
        with reporting() as progress, self._fleet.courier.sending():
            send_each(self._outlet, signatures, patience, progress)
        return progress.accepted


class _SimulatedOutlet(Outlet):
    is_offline = True

    def __init__(self, fleet: AppFleet) -> None:
        super().__init__(fleet.app, Router(Stores(fleet.store), LONG_LEASE))
        self._fleet = fleet

    def queue_of(self, task: Any, publication: Publication) -> str:
        return self._fleet.queue_of(task, publication)

    def spec(self, task: Any) -> TaskSpec:
        """A simulation keeps every shard in the main partition."""
        spec = super().spec(task)
        spec.home = MAIN
        return spec

    def reserve(
        self, spec: TaskSpec, job: NewJob, place: str, is_last_try: bool
    ) -> tuple[Place, Discard | None]:
        self._fleet.flush()
        return super().reserve(spec, job, place, is_last_try)

    def hold(
        self, specs: Iterable[TaskSpec], jobs: Sequence[NewJob], is_last_try: bool
    ) -> tuple[int, Discard | None, dict[int, Discard]]:
        self._fleet.flush()
        taken, refusal, merged = super().hold(specs, jobs, is_last_try)
        self._fleet.note_held(taken - len(merged))
        return taken, refusal, merged

    def apply_async(self, signature: Any) -> Any:
        return self._fleet.send(signature)

    def publish(self, publications: Sequence[Publication]) -> None:
        """Nobody listens for events."""

    def announce(self, task: str, message: Any, discard: Discard, producer: Any) -> None:
        """No results are kept."""

    def now(self) -> float:
        return self._fleet.clock.now

    def wait_for_room(
        self, refusal: BacklogFull, deadline: float, stopping: threading.Event
    ) -> None:
        clock = self._fleet.clock
        until = min(deadline, clock.next_time())
        if until == inf:
            raise refusal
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

"""`Simulation`: an app's real rules and the real scheduler, on a clock that jumps."""

from __future__ import annotations

import inspect
import time
import uuid
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from throttle.client.throttler import Throttler
from throttle.errors import InvalidRule
from throttle.rules.quantities import Duration, parse_count, parse_duration, show
from throttle.settings import read_settings
from throttle.store.connection.address import parse_address
from throttle.store.connection.script import FAULTS, Store
from throttle.testing.app_fleet import AppFleet, Body, Start
from throttle.testing.clock import Clock
from throttle.testing.server import private_server
from throttle.testing.throttler import SimulatedThrottler


class Simulation:
    """A context manager. Each job holds one of `slots` for `runtime`.

    Tasks' bodies do not run. `body` gets each `Start` instead, and may raise or report.
    It starts a private Redis unless given a `url`, where it uses a prefix of its own.
    """

    def __init__(
        self,
        app: Any,
        *,
        start: datetime | None = None,
        slots: int = 1000,
        runtime: Duration = 0,
        url: str | None = None,
        body: Body | None = None,
    ) -> None:
        if not hasattr(app, "conf"):
            raise InvalidRule(f"Simulation takes the Celery app, not a {type(app).__name__}.")
        self._app = app
        self._body = None if body is None else _check_body(body)
        self._epoch = _read_start(start)
        self._slots = int(parse_count(slots, "slots", whole=True))
        self._runtime = parse_duration(runtime, "runtime")
        self._url = url
        self._starts: list[Start] = []
        self._open: tuple[AppFleet, Throttler, ExitStack] | None = None

    def __enter__(self) -> Simulation:
        if self._open:
            raise InvalidRule("This Simulation is in use. Make one for each block.")
        with ExitStack() as stack:
            address = parse_address(self._url or stack.enter_context(private_server()), {})
            name = f"simulation-{uuid.uuid4().hex[:12]}"
            settings = replace(read_settings(self._app, address), prefix=f"{name}:{{{name}}}:")
            clock = Clock(self._epoch)
            store = Store(address, settings.prefix, clock.unix_time)
            stack.callback(store.close)
            if self._url:
                stack.callback(_delete_keys, store)
            fleet = AppFleet(
                self._app, settings, store, clock, self._slots, self._runtime, self._body
            )
            self._starts = fleet.starts
            self._open = fleet, SimulatedThrottler(fleet, settings), stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        fleet, _throttler, stack = self._parts()
        self._open = None
        with stack:
            if not error_type:
                fleet.flush()

    def _parts(self) -> tuple[AppFleet, Throttler, ExitStack]:
        if not self._open:
            raise InvalidRule("Use a Simulation inside `with Simulation(app) as simulation:`.")
        return self._open

    @property
    def throttler(self) -> Throttler:
        return self._parts()[1]

    @property
    def starts(self) -> list[Start]:
        """The jobs that have started so far, in order."""
        if self._open:
            self._open[0].flush()
        return list(self._starts)

    def send(self, signature: Any) -> str:
        """Send a job now, and return its task id. Raises InvalidJob if a worker would."""
        return self._parts()[0].send(signature)

    def run(self, duration: Duration | None = None) -> None:
        """Let `duration` pass or, without one, go on until nothing more can start."""
        fleet = self._parts()[0]
        fleet.flush()
        fleet.wake()
        if duration is None:
            fleet.run_out()
        else:
            fleet.clock.advance(parse_duration(duration, "duration"))


def _read_start(start: object) -> float:
    if start is None:
        return float(int(time.time()))
    if not (isinstance(start, datetime) and 1971 <= start.year <= 2200):
        raise InvalidRule(f"start={show(start)} must be a datetime from 1971 to 2200.")
    return (start if start.tzinfo else start.replace(tzinfo=timezone.utc)).timestamp()


def _check_body(body: Body) -> Body:
    """A call that cannot be made would otherwise look like a job that fails."""
    try:
        inspect.signature(body).bind(None)
        is_plain = not inspect.iscoroutinefunction(body)
    except TypeError:
        is_plain = False
    except ValueError:  # A built-in function may have no signature.
        is_plain = True
    if not is_plain:
        raise InvalidRule(f"body={show(body)} must be a plain function that takes a Start.")
    return body


def _delete_keys(store: Store) -> None:
    try:
        keys = list(store.client.scan_iter(f"{store.prefix}*", 1000))
        for first in range(0, len(keys), 1000):
            store.client.unlink(*keys[first : first + 1000])
    except FAULTS as error:
        raise store.unavailable(error) from None

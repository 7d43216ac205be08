"""Where `enqueue` and `enqueue_many` begin."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from throttle.client.connection import Connection
from throttle.client.enqueue.holder import reporting
from throttle.client.enqueue.outlet import Outlet
from throttle.client.enqueue.sender import send_burst, send_one
from throttle.client.enqueue.signatures import apply_async, require_several, task_of
from throttle.rules.quantities import Duration, parse_timeout


class Enqueuer:
    """Jobs go into the store, or the ordinary way if the app is eager or throttling is off."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @cached_property
    def _outlet(self) -> Outlet:
        return Outlet(self._connection.app, self._connection.router)

    def _holds_jobs(self) -> bool:
        return self._connection.is_enabled() and not self._connection.app.conf.task_always_eager

    def enqueue(self, signature: Any, timeout: Duration | None) -> Any:
        patience = parse_timeout(timeout)
        with reporting() as progress:
            if not self._holds_jobs():
                task_of(self._connection.app, signature, "enqueue")
                return apply_async(signature)
            task = task_of(self._outlet.app, signature, "enqueue")
            return send_one(self._outlet, task, signature, patience, progress)

    def enqueue_many(self, signatures: Iterable[Any], timeout: Duration | None) -> list[str]:
        require_several(signatures)
        patience = parse_timeout(timeout)
        with reporting() as progress:
            if self._holds_jobs():
                send_burst(self._outlet, signatures, patience, progress)
            else:
                for signature in signatures:
                    task_of(self._connection.app, signature, "enqueue_many")
                    progress.accepted.append(apply_async(signature).id)
        return progress.accepted

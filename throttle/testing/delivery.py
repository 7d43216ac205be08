"""From a signature to the message that a worker would receive, with no broker or backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from throttle.client.enqueue.capture import Capture, Publication, forget
from throttle.jobs import stamps


class Courier:
    """Celery builds each message, so serializers, routes and publish signals have their say."""

    def __init__(self, app: Any, unix_time: Callable[[], float]) -> None:
        self._app = app
        self._unix_time = unix_time
        self._connection = app.connection_for_write()
        self.lowest_first = bool(self._connection.transport.driver_type == "redis")
        eager = f"{app.conf.prefix or ''}task_always_eager"
        self._not_eager = {eager: False, eager.upper(): False}

    def deliver(self, task: Any, signature: Any, receive: Callable[[Publication], None]) -> str:
        """Return the task id. `receive` gets each message that the task's `apply_async` sends."""

        def receive_tasks(publication: Publication) -> None:
            if publication.is_task:
                receive(publication)

        with self.sending():
            capture = Capture(task, receive_tasks, self._connection, offline=True)
            return forget(capture.apply(signature, add_to_parent=False))

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Nothing runs eagerly, and a `countdown`, an `expires` or a stamp goes by our time."""
        app, token = self._app, stamps.clock.set(self._unix_time)

        def now() -> datetime:
            return datetime.fromtimestamp(self._unix_time(), app.timezone)

        try:
            with _replaced(app.conf.changes, self._not_eager), _replaced(vars(app), {"now": now}):
                yield
        finally:
            stamps.clock.reset(token)


@contextmanager
def _replaced(target: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {name: target[name] for name in values if name in target}
    target.update(values)
    try:
        yield
    finally:
        for name in values:
            del target[name]
        target.update(before)

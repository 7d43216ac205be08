"""From a signature to the message that a worker would receive, with no broker or backend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from kombu import Message

from throttle.client.enqueue.capture import Capture, find_queue
from throttle.errors import InvalidJob
from throttle.jobs.messages import Call, read_call


class Delivery(NamedTuple):
    queue: str
    message: Message
    call: Call


class Courier:
    """Celery builds each message, so serializers, routes and publish signals have their say."""

    def __init__(self, app: Any) -> None:
        self._app = app
        broker = app.connection_for_write()
        self.lowest_first = bool(broker.transport.driver_type == "redis")
        self._capture = Capture(broker, needs_backend=lambda _: False)
        eager = f"{app.conf.prefix or ''}task_always_eager"
        self._not_eager = {eager: False, eager.upper(): False}

    def deliver(self, task: Any, signature: Any, now: datetime) -> Delivery:
        """A `countdown` or `expires` counts from `now`."""
        app = self._app
        with (
            _replaced(app.conf.changes, self._not_eager),
            _replaced(vars(app), {"now": lambda: now}),
        ):
            publications = self._capture.build(task, signature)[1]
        sent = next((each for each in publications if each.is_task), None)
        if not sent:
            raise InvalidJob(f"{task.name}'s own apply_async sent no message to its `producer`.")
        message = sent.message()
        queue = find_queue(app, *sent.route) or app.conf.task_default_queue
        return Delivery(queue, message, read_call(message))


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

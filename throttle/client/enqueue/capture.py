"""Has Celery build a task's message, and keeps it from the broker."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from celery.result import AsyncResult
from kombu import Message
from kombu.common import Broadcast
from kombu.serialization import dumps
from kombu.transport.virtual.exchange import STANDARD_EXCHANGE_TYPES


class Publication(NamedTuple):
    """The arguments of one call of kombu's `Producer.publish`."""

    body: Any
    options: dict[str, Any]

    @property
    def is_task(self) -> bool:
        """Otherwise it is a `task-sent` event."""
        return "correlation_id" in self.options

    @property
    def route(self) -> tuple[str, str]:
        exchange = self.options["exchange"]
        return getattr(exchange, "name", exchange) or "", self.options["routing_key"] or ""

    def message(self) -> Message:
        """Return what a worker would receive."""
        options = self.options
        content_type, encoding, body = dumps(self.body, options["serializer"])
        properties = {
            name: value
            for name, value in options.items()
            if value is not None and name not in _FOR_KOMBU
        }
        properties.setdefault("priority", 0)
        if isinstance(mode := properties.get("delivery_mode"), str):
            properties["delivery_mode"] = 1 if mode == "transient" else 2
        exchange, routing_key = self.route
        return Message(
            body,
            headers=options["headers"],
            properties=properties,
            delivery_info={"exchange": exchange, "routing_key": routing_key},
            content_type=content_type,
            content_encoding=encoding,
            accept={content_type},
        )


_FOR_KOMBU = frozenset(
    """exchange routing_key serializer compression headers declare expiration mandatory immediate
    retry retry_policy timeout confirm_timeout""".split()  # noqa: SIM905
)


class Capture:
    """Stands in for a kombu producer in `apply_async`. Its `connection` is not connected yet."""

    def __init__(self, connection: Any, needs_backend: Callable[[Any], bool]) -> None:
        self.connection = connection
        self.needs_backend = needs_backend  # Whether a result backend may prepare for the task.
        self._publications: list[Publication] = []

    def build(self, task: Any, signature: Any) -> tuple[Any, list[Publication]]:
        """Return the task's result, and what `apply_async` would have published."""
        backend = task.app.backend
        if "on_task_call" not in vars(backend):
            backend.on_task_call = partial(_on_task_call, backend)
        self._publications = []
        options = {**signature.options, "producer": self, "add_to_parent": False}
        result = task.apply_async(signature.args, signature.kwargs, **options)
        if isinstance(result, AsyncResult):
            result.backend = None  # It would unsubscribe when it is collected.
        return result, self._publications

    def publish(self, body: Any, **options: Any) -> None:
        self._publications.append(Publication(body, options))

    @property
    def channel(self) -> Any:
        """The `rpc://` result backend declares its reply queue here."""
        return self.connection.default_channel


def _on_task_call(backend: Any, producer: Any, task_id: str) -> None:
    if not isinstance(producer, Capture) or producer.needs_backend(backend):
        type(backend).on_task_call(backend, producer, task_id)


def publish(app: Any, publications: list[Publication]) -> None:
    if publications:
        with app.producer_or_acquire() as producer:
            for body, options in publications:
                producer.publish(body, **options)


def find_queue(app: Any, exchange: str, routing_key: str) -> str | None:
    """Return the one ordinary queue of the app's that this route leads to, if there is one."""
    if not exchange:
        return routing_key
    queues = [
        queue for queue in app.amqp.queues.values() if _is_bound(queue, exchange, routing_key)
    ]
    return (
        str(queues[0].name) if len(queues) == 1 and not isinstance(queues[0], Broadcast) else None
    )


def _is_bound(queue: Any, exchange: str, routing_key: str) -> bool:
    for binding in queue.bindings or [queue]:
        if binding.exchange and binding.exchange.name == exchange:
            if binding.exchange.type not in ("direct", "topic"):
                return bool(binding.exchange.type == "fanout")
            kind = STANDARD_EXCHANGE_TYPES[binding.exchange.type](None)
            row = kind.prepare_bind(queue.name, exchange, binding.routing_key, None)
            if kind.lookup([row], exchange, routing_key, None):
                return True
    return False

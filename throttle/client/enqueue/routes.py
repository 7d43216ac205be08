"""Which queue a message would reach, going by the app's own declarations."""

from __future__ import annotations

from typing import Any

from kombu.common import Broadcast
from kombu.transport.virtual.exchange import STANDARD_EXCHANGE_TYPES

from throttle.errors import InvalidJob


def find_queue(app: Any, exchange: str, routing_key: str) -> str | None:
    """Return the one queue of the app's that this route leads to, if there is one."""
    if not exchange:
        return routing_key
    queues = [
        queue for queue in app.amqp.queues.values() if _is_bound(queue, exchange, routing_key)
    ]
    if queues and all(isinstance(queue, Broadcast) for queue in queues):
        raise InvalidJob(
            "A throttled task cannot be sent to a broadcast queue, which ends with its worker. "
            "Use an ordinary queue."
        )
    return str(queues[0].name) if len(queues) == 1 else None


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

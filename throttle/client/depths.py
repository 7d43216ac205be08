"""How many messages wait in the broker. Unlike Flower's Broker tab, it needs no management API."""

from __future__ import annotations

import logging
from typing import Any

logger = logging.getLogger(__name__)

TIMEOUTS = ("socket_timeout", "socket_connect_timeout", "read_timeout", "write_timeout")
TIMEOUT = 5
NOT_FOUND = "404"


class Depths:
    """Keeps one connection, so it is for one thread."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._broker: Any = None
        self._failing = False

    def read(self, queues: list[str]) -> dict[str, int]:
        if self._broker is None:
            options = dict.fromkeys(TIMEOUTS, TIMEOUT) | {"max_retries": 0}
            self._broker = self._app.connection_for_read(transport_options=options)
        try:
            depths = {queue: self._depth(queue) for queue in queues}
        except Exception as error:  # Each transport has its own, and the page can do without.
            if not self._failing:
                logger.warning("Cannot read the depth of the broker's queues: %r", error)
            broker, self._broker, self._failing = self._broker, None, True
            broker.collect()
            return {}
        self._failing = False
        return depths

    def close(self) -> None:
        if self._broker is not None:
            self._broker.release()

    def _depth(self, queue: str) -> int:
        # On Redis a declaration writes nothing, and a passive one can miss `global_keyprefix`.
        passive = self._broker.transport.driver_type != "redis"
        try:
            return int(self._broker.default_channel.queue_declare(queue, passive=passive)[1])
        except self._broker.channel_errors as error:
            if str(getattr(error, "reply_code", "")) != NOT_FOUND:
                raise
            return 0

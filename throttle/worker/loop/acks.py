"""The acks that this worker owes the broker."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any

from throttle.worker.celery_compat.acks import ack_all
from throttle.worker.loop.thread import Loop


class Acks:
    """Safe across threads. The broker itself is only ever spoken to from the worker's loop."""

    def __init__(self, consumer: Any, loop: Loop) -> None:
        self._consumer = consumer
        self._loop = loop
        self._lock = threading.RLock()  # A cold shutdown runs callbacks inside a signal handler.
        self._owed: set[Any] = set()
        self._due: list[Any] = []

    def owe(self, message: Any) -> None:
        self._owed.add(message)

    def is_owed(self, message: Any) -> bool:
        return message in self._owed

    def ack(self, messages: Iterable[Any]) -> None:
        """Ack those that are owed."""
        with self._lock:
            owed = [message for message in messages if message in self._owed]
            self._owed.difference_update(owed)
            self._due += owed
        if not owed:
            return
        if self._loop.is_here:
            self.flush()
        else:
            self._loop.post(self.flush)

    def flush(self) -> None:
        with self._lock:
            due, self._due = self._due, []
        if due:
            ack_all(self._consumer, due)

    def forget(self) -> None:
        """The broker's connection has gone, and it will deliver these messages again."""
        with self._lock:
            self._owed, self._due = set(), []

"""Runs callbacks from other threads where Celery expects its own to run."""

from __future__ import annotations

import logging
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

logger = logging.getLogger("throttle")


class Mailbox:
    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()
        self._rung = False

    def post(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if not self._rung:
            self._rung = True
            self._ring()

    def drain(self) -> None:
        self._rung = False
        for _ in range(len(self._callbacks)):  # What is posted meanwhile waits its turn.
            try:
                callback = self._callbacks.popleft()
            except IndexError:  # A shutdown drains too, from another thread.
                return
            try:
                callback()
            except Exception:
                logger.exception("Unexpected error in the throttler")

    def _ring(self) -> None:
        raise NotImplementedError

    def attach(self, hub: Any) -> None:
        """Called whenever the event loop starts, if the worker has one."""

    def close(self) -> None:
        raise NotImplementedError


class LoopMailbox(Mailbox):
    """For a worker with an event loop. Before kombu 5.7, `call_soon` does not wake that loop."""

    def __init__(self) -> None:
        super().__init__()
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def _ring(self) -> None:
        with suppress(OSError):
            self._writer.send(b"\0")

    def attach(self, hub: Any) -> None:
        hub.add_reader(self._reader.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(4096)
        self.drain()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class ThreadMailbox(Mailbox):
    """For a worker that blocks on its broker, as in the green pools, where this is a greenlet."""

    def __init__(self) -> None:
        super().__init__()
        self._bell = threading.Event()
        self._closed = False
        threading.Thread(target=self._serve, name="throttle-mailbox", daemon=True).start()

    def _ring(self) -> None:
        self._bell.set()

    def _serve(self) -> None:
        while self._bell.wait() and not self._closed:
            self._bell.clear()
            self.drain()

    def close(self) -> None:
        self._closed = True
        self._bell.set()

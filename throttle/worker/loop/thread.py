"""Celery's loop, as other threads reach it: they post callbacks, and it runs them."""

from __future__ import annotations

import heapq
import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

logger = logging.getLogger("throttle")


def _call(callback: Callable[[], None]) -> None:
    try:
        callback()
    except Exception:
        logger.exception("Unexpected error in the throttler")


class Loop:
    def __init__(self) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()
        self._rung = False

    @property
    def is_here(self) -> bool:
        """Whether the caller is on the thread that runs the callbacks."""
        raise NotImplementedError

    def call_at(self, moment: float, callback: Callable[[], None]) -> None:
        """Only for a caller that `is_here`. A lost broker connection may cancel the call."""
        raise NotImplementedError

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
            _call(callback)

    def _ring(self) -> None:
        raise NotImplementedError

    def attach(self) -> None:
        """Called whenever the event loop starts, if the worker has one."""

    def close(self) -> None:
        raise NotImplementedError


class HubLoop(Loop):
    """For a worker with an event loop. Before kombu 5.7, `call_soon` does not wake that loop."""

    def __init__(self, hub: Any) -> None:
        super().__init__()
        self._hub = hub
        self._thread = threading.get_ident()
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def _ring(self) -> None:
        with suppress(OSError):
            self._writer.send(b"\0")

    @property
    def is_here(self) -> bool:
        return threading.get_ident() == self._thread

    def call_at(self, moment: float, callback: Callable[[], None]) -> None:
        self._hub.call_later(moment - time.monotonic(), _call, callback)

    def attach(self) -> None:
        self._hub.add_reader(self._reader.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(4096)
        self.drain()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


class ThreadLoop(Loop):
    """For a worker that blocks on its broker, as in the green pools, where this is a greenlet."""

    def __init__(self) -> None:
        super().__init__()
        self._bell = threading.Event()
        self._closed = False
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = count()
        self._thread = threading.Thread(target=self._serve, name="throttle-loop", daemon=True)
        self._thread.start()

    @property
    def is_here(self) -> bool:
        return threading.current_thread() is self._thread

    def call_at(self, moment: float, callback: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (moment, next(self._numbers), callback))

    def _ring(self) -> None:
        self._bell.set()

    def _serve(self) -> None:
        timers = self._timers
        while True:
            self._bell.wait(max(0.0, timers[0][0] - time.monotonic()) if timers else None)
            self._bell.clear()
            if self._closed:
                return
            while timers and timers[0][0] <= time.monotonic():
                self._callbacks.append(heapq.heappop(timers)[2])
            self.drain()

    def close(self) -> None:
        self._closed = True
        self._bell.set()

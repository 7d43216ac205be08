"""Sends what `settle` and `follow` have to tell the store, without blocking an event loop."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable


class Reports:
    """The reports about one grant. They reach the store in the order in which they were made."""

    def __init__(self) -> None:
        self._unsent: deque[Callable[[], None]] = deque()
        self._sending = threading.Lock()

    def send(self, report: Callable[[], None]) -> None:
        """On an event loop this returns at once, and a thread sends the report."""
        self._unsent.append(report)
        try:
            asyncio.get_running_loop().run_in_executor(None, self.flush)
        except RuntimeError:  # There is no loop here, or it is shutting down.
            self.flush()

    def flush(self) -> None:
        """Return once all have been sent."""
        with self._sending:
            while self._unsent:
                self._unsent.popleft()()

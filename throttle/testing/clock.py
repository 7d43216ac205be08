"""A clock that jumps from one planned action to the next."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from math import inf


class Clock:
    """`now` is in seconds from `epoch`, to the microsecond as in the store."""

    def __init__(self, epoch: float) -> None:
        self.epoch = epoch
        self.now = 0.0
        self._actions: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def unix_time(self) -> float:
        return self.epoch + self.now

    def at(self, time: float, action: Callable[[], object]) -> None:
        """Actions for one moment are taken in the order in which they were planned."""
        heapq.heappush(self._actions, (round(time, 6), next(self._order), action))

    def next_time(self) -> float:
        return self._actions[0][0] if self._actions else inf

    def step(self) -> None:
        """Jump to the next action, and take it."""
        self.now, _, action = heapq.heappop(self._actions)
        action()

    def advance(self, seconds: float) -> None:
        end = round(self.now + seconds, 6)
        while self.next_time() <= end:
            self.step()
        self.now = max(self.now, end)  # An action may have waited for longer.

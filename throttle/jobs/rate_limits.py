"""Celery's own `rate_limit`, which paces a task on one worker.

Each poll tells the store how many jobs of such a task the worker may take. The others stay held,
with no slot and no permit, where any other worker can take them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

# Celery's bucket holds one token. Ours holds this many seconds' worth if that is more, since a
# worker does not poll once for each job at a high rate.
BURST = 0.01
ROUNDING = 1e-6  # Of a token.


class Bucket(NamedTuple):
    tokens: float
    counted_at: float


FULL = Bucket(inf, 0.0)


class RateLimits:
    """One worker's, real or simulated. `rates` may be replaced at any time."""

    def __init__(self) -> None:
        self.rates: Mapping[str, float] = {}  # Starts a second, by task.
        self._buckets: dict[str, Bucket] = {}
        self._last_taken: dict[str, tuple[object, Bucket]] = {}  # A job, and the bucket before it.

    def _tokens(self, task: str, rate: float, now: float) -> float:
        tokens, counted_at = self._buckets.get(task, FULL)
        return min(tokens + (now - counted_at) * rate, max(1.0, rate * BURST))

    def allowances(self, now: float) -> dict[str, int]:
        """Return how many jobs the worker may take now, for each task that has a rate limit."""
        return {
            task: max(0, int(self._tokens(task, rate, now) + ROUNDING))
            for task, rate in self.rates.items()
        }

    def next_at(self, tasks: Iterable[str], now: float) -> float:
        """Return when the worker may next take a job of any of these tasks."""
        waits = []
        for task in tasks:
            rate = self.rates.get(task)
            waits.append(max(0.0, 1 - self._tokens(task, rate, now)) / rate if rate else 0.0)
        return now + min(waits, default=inf)

    def take(self, task: str, job: object, start_at: float) -> bool:
        """Count a job's start. Return False if the task's rate limit has no room for it."""
        if not (rate := self.rates.get(task)):
            return True
        before = self._buckets.get(task, FULL)
        moment = max(start_at, before.counted_at)
        tokens = self._tokens(task, rate, moment)
        if tokens + ROUNDING < 1:
            return False
        self._buckets[task] = Bucket(tokens - 1, moment)
        self._last_taken[task] = job, before
        return True

    def refund(self, task: str, job: object) -> None:
        """A job has not started after all. That is too late to matter if another has followed."""
        if task in self._last_taken and self._last_taken[task][0] == job:
            self._buckets[task] = self._last_taken.pop(task)[1]

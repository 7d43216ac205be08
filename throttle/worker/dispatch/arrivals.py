"""One partition's new jobs, in order, from the intake until the store has them."""

from __future__ import annotations

import threading
from collections import deque
from functools import partial
from itertools import islice
from math import inf

from throttle.store.jobs import Discard
from throttle.store.session import Answer
from throttle.worker.job import Arrival
from throttle.worker.loop.acks import Acks
from throttle.worker.loop.discards import Discards
from throttle.worker.loop.thread import Loop

MOST_BYTES = 2**20  # In one call, unless a single message has more.


class Arrivals:
    """The intake adds, on the worker's loop. The dispatcher calls all else."""

    def __init__(self, acks: Acks, discards: Discards, loop: Loop) -> None:
        self._acks = acks
        self._discards = discards
        self._loop = loop
        self._waiting: deque[Arrival] = deque()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, arrival: Arrival) -> None:
        with self._lock:
            self._waiting.append(arrival)

    def take_behind(self, count: int) -> list[Arrival]:
        """Remove and return all but the first so many."""
        with self._lock:
            return [self._waiting.pop() for _ in range(len(self._waiting) - count)][::-1]

    def oldest(self) -> float:
        """Return when the first of them was received."""
        with self._lock:
            return self._waiting[0].received_at if self._waiting else inf

    def task_ids(self) -> list[str]:
        with self._lock:
            return [each.job.task_id for each in self._waiting]

    def batch(self, most: int) -> list[Arrival]:
        """Return the first arrivals, which stay here until `settle`."""
        with self._lock:
            first = list(islice(self._waiting, most))
        room = MOST_BYTES
        for index, each in enumerate(first):
            room -= len(each.job.message)
            if index and room < 0:
                return first[:index]
        return first

    def still_has(self, batch: list[Arrival]) -> bool:
        with self._lock:
            return bool(batch and self._waiting and self._waiting[0] is batch[0])

    def settle(self, batch: list[Arrival], answer: Answer) -> bool:
        """Ack those that the store has taken. Return whether all of them may start at once."""
        accepted, discarded = [], []
        with self._lock:
            for index, each in enumerate(batch[: answer.held]):
                if not (self._waiting and self._waiting[0] is each):
                    continue  # The broker's connection has gone meanwhile.
                self._waiting.popleft()
                if index in answer.discards:
                    discarded.append((each, answer.discards[index]))
                else:
                    accepted.append(each.message)
            self._acks.ack(accepted)
            if discarded:
                self._loop.post(partial(self._discard, discarded))
        granted = {claim.arrival for claim in answer.claims}
        return bool(batch) and granted.issuperset(range(len(batch)))

    def _discard(self, discarded: list[tuple[Arrival, Discard]]) -> None:
        for each, discard in discarded:
            self._discards.of_message(each.task, each.message, discard)
        self._acks.ack([each.message for each, _ in discarded])

    def forget(self) -> None:
        """No more acks can be sent, so the broker will deliver again all that lacks one."""
        with self._lock:
            self._waiting = deque(
                each for each in self._waiting if not self._acks.is_owed(each.message)
            )

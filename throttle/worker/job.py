"""A job in this worker, and the states that it goes through. Any thread may have one."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from throttle.store.partitions import MAIN
from throttle.store.wire.failures import Failure
from throttle.store.wire.jobs import Job, NewJob
from throttle.worker.policy.staleness import Timing


class State(Enum):
    GRANTED = auto()  # It has its permits, and waits for its moment, a slot or the loop.
    HANDED_OVER = auto()  # Celery has it, and no pool process has taken it yet.
    RUNNING = auto()
    RELEASED = auto()  # It has ended, or gone back. Nothing that is heard of it later counts.


MOVES = {
    State.GRANTED: {State.HANDED_OVER, State.RELEASED},
    State.HANDED_OVER: {State.RUNNING, State.RELEASED},
    State.RUNNING: {State.RELEASED},
    State.RELEASED: set(),
}
_moving = threading.RLock()  # A cold shutdown runs callbacks inside a signal handler.


@dataclass(slots=True, eq=False)
class Arrival:
    """A job as it came from the broker, before the store has it."""

    task: str
    job: NewJob
    message: Any  # kombu's, which is acked once the store has the job.
    received_at: float
    broker_has_it: bool = True  # If not, it is a job that the store has lost.


class GrantedJob:
    """A job for which this worker has a lease. The lease keeps the message, and this is a copy."""

    def __init__(
        self,
        claim: Job,
        timing: Timing,
        decoded: Any = None,
        partition: str = MAIN,
        server: str = "",
    ) -> None:
        self.claim = claim
        self.partition, self.server = partition, server  # Where its lease is. See `Stores.at`.
        self.timing = timing
        self.decoded = decoded  # The message of a job that has just arrived, to save unpacking it.
        self.state = State.GRANTED
        self.has_run = False  # Whether it has ever been RUNNING.
        # Whether the store would bring it back if its lease ran out.
        self.is_covered = True
        self.failure: Failure | None = None  # Set before its release, if it has been given up.

    def move(self, to: State) -> bool:
        """Return False if it is too late for that move: another thread has made its own."""
        with _moving:
            if to not in MOVES[self.state]:
                return False
            self.state = to
            self.has_run |= to is State.RUNNING
            return True

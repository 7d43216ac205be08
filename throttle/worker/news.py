"""What the dispatcher has yet to hear. Any thread may add to it, and only the dispatcher takes."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from throttle.jobs.outcomes import GOES_BACK, Outcome
from throttle.store.poll import Dropped, Pause, part_token
from throttle.worker.job import Arrival, GrantedJob, State

QUICK_JOB = 0.005  # A start waits this long for its release, to share a round trip.
IDLE_RELEASE = 0.05  # A release that changes nothing for any job waits this long for other news.


class Started(NamedTuple):
    token: str
    is_final: bool  # The job must not run again if this worker is lost.


class Part(NamedTuple):
    """How one job of a batch has ended."""

    place: int  # From 1.
    job: GrantedJob
    outcome: Outcome
    pause: Pause | None


class Ended(NamedTuple):
    token: str
    outcome: Outcome
    pause: Pause | None = None
    strained: tuple[str, ...] = ()
    is_urgent: bool = False  # Some job may be waiting for it.
    parts: Sequence[Part] = ()  # The token is a batch's, and passes to the first of these.


class Revoke(NamedTuple):
    task_ids: list[str]
    tags: list[str]
    heard_at: float


class BrokerLost:
    """No more acks can be sent, so the broker will deliver again all that lacks one."""


Item = Arrival | Started | Ended | Dropped | Revoke | BrokerLost


def comes_again(item: Item) -> bool:
    """Whether the broker would deliver it again, after a lost connection."""
    return isinstance(item, Arrival) and item.broker_has_it


class News:
    """Its `bell` wakes the dispatcher, which polls by `send_at`."""

    def __init__(self) -> None:
        # In order, each with the name of its partition, or None if it is for all of them.
        self.items: deque[tuple[str | None, Item]] = deque()
        self.bell = threading.Event()
        self.send_at = inf
        self.quiet_until = 0.0  # News that is not urgent gathers until then.

    def wake(self) -> None:
        self.wake_at(self.quiet_until)

    def wake_at(self, moment: float) -> None:
        if moment < self.send_at:
            self.send_at = moment
            self.bell.set()

    def _wake_within(self, patience: float) -> None:
        self.wake_at(max(self.quiet_until, time.monotonic() + patience))

    def tell(self, partition: str | None, item: Item) -> None:
        self.items.append((partition, item))
        self.wake()

    def started(self, job: GrantedJob, is_final: bool) -> None:
        self.items.append((job.partition, Started(job.claim.token, is_final)))
        self._wake_within(QUICK_JOB)

    def release(
        self,
        job: GrantedJob,
        outcome: Outcome,
        pause: Pause | None = None,
        strained: tuple[str, ...] = (),
    ) -> None:
        """Only a job's first release counts. The caller wakes the dispatcher."""
        if job.move(State.RELEASED):
            is_urgent = job.claim.has_permit or outcome in GOES_BACK
            ended = Ended(job.claim.token, outcome, pause, strained, is_urgent)
            self.items.append((job.partition, ended))

    def release_each(self, batch: GrantedJob, parts: list[Part], strained: tuple[str, ...]) -> None:
        """Release a batch's jobs one by one. The first of the `parts` answers for the grant."""
        if not batch.move(State.RELEASED):
            return
        (keeper, *others), token = parts, batch.claim.token
        for part in others:
            part.job.claim.token = part_token(token, part.place)
        ended = Ended(token, keeper.outcome, keeper.pause, strained, True, parts)
        self.items.append((batch.partition, ended))
        for part in others:
            self.release(part.job, part.outcome, part.pause)

    def wake_for_end(self, job: GrantedJob, outcome: Outcome, is_strained: bool) -> None:
        """Have a job's release sent as soon as it matters. Until then it can share another poll."""
        if job.claim.has_permit or is_strained or outcome is not Outcome.SUCCEEDED:
            self.wake()
        elif job.is_covered:  # If this worker died now, the store would have the job run again.
            self._wake_within(QUICK_JOB)
        else:
            self._wake_within(IDLE_RELEASE)

    def revoke(self, task_ids: list[str], tags: list[str]) -> None:
        self.tell(None, Revoke(task_ids, tags, time.monotonic()))

"""What the worker has to tell the store, and the bell that makes the dispatcher call."""

from __future__ import annotations

import threading
import time
from collections import deque
from math import inf
from typing import NamedTuple

from throttle.jobs.outcomes import GOES_BACK, Outcome
from throttle.store.session import Dropped, Pause
from throttle.worker.job import GrantedJob, State

QUICK_JOB = 0.005  # A start waits this long for its release, to share a round trip.


class Ended(NamedTuple):
    token: str
    outcome: Outcome
    pause: Pause | None = None
    strained: tuple[str, ...] = ()


class Revoke(NamedTuple):
    task_ids: list[str]
    tags: list[str]
    heard_at: float


class News:
    """What one partition has yet to be told."""

    def __init__(self) -> None:
        self.starts: deque[tuple[GrantedJob, bool]] = deque()
        self.releases: deque[Ended] = deque()
        self.drops: deque[Dropped] = deque()
        self.is_urgent = False  # Some job may be waiting for one of the releases.

    def __bool__(self) -> bool:
        return bool(self.starts or self.releases or self.drops)


class Outbox:
    """Any thread may add to it. Only the dispatcher takes from it."""

    def __init__(self) -> None:
        self._news: dict[str, News] = {}
        self.revokes: deque[Revoke] = deque()  # For every partition.
        self.drops: deque[Dropped] = deque()  # Likewise.
        self.bell = threading.Event()
        self.send_at = inf
        self.quiet_until = 0.0  # News that is not urgent gathers until then.

    def news(self, partition: str) -> News:
        if partition not in self._news:
            self._news.setdefault(partition, News())
        return self._news[partition]

    def wake(self) -> None:
        self.wake_at(self.quiet_until)

    def wake_at(self, moment: float) -> None:
        if moment < self.send_at:
            self.send_at = moment
            self.bell.set()

    def started(self, job: GrantedJob, is_final: bool) -> None:
        """`is_final` says that the job must not run again if this worker is lost."""
        self.news(job.partition).starts.append((job, is_final))
        self.wake_at(max(self.quiet_until, time.monotonic() + QUICK_JOB))

    def release(
        self,
        job: GrantedJob,
        outcome: Outcome,
        pause: Pause | None = None,
        strained: tuple[str, ...] = (),
    ) -> None:
        """Only a job's first release counts. The caller wakes the dispatcher."""
        if job.move(State.RELEASED):
            ended = Ended(job.claim.token, outcome, pause, strained)
            news = self.news(job.partition)
            news.releases.append(ended)
            if job.claim.has_permit or outcome in GOES_BACK:
                news.is_urgent = True

    def release_discarded(self, partition: str, token: str, outcome: Outcome) -> None:
        self.news(partition).releases.append(Ended(token, outcome))
        self.wake()

    def drop(self, partition: str, dropped: Dropped) -> None:
        self.news(partition).drops.append(dropped)
        self.wake()

    def drop_everywhere(self, dropped: Dropped) -> None:
        self.drops.append(dropped)
        self.wake()

    def revoke(self, task_ids: list[str], tags: list[str]) -> None:
        self.revokes.append(Revoke(task_ids, tags, time.monotonic()))
        self.wake()

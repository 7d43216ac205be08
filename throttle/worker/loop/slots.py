"""The pool's slots, and the jobs and ordinary tasks that wait for one.

Ordinary tasks wait here and not in the pool, so that a freed slot can go to a due job. Celery's
loop takes them out, the dispatcher puts jobs in, and the pool frees slots, all under one lock.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any, NamedTuple

from throttle.worker.job import GrantedJob
from throttle.worker.policy.prefetch import SLOT_PATIENCE, Prefetch
from throttle.worker.policy.turns import Turns


class Offer(NamedTuple):
    slots: int  # For how many jobs to ask.
    may_look_ahead: bool  # Whether a slot may stand empty for a start that is yet to come.
    take_backs: int  # How often jobs had gone back by then.


NO_OFFER = Offer(0, False, 0)


class Slots:
    """Safe across threads. It keeps the books, and `policy` makes the choices."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._lock = threading.RLock()  # A cold shutdown runs callbacks inside a signal handler.
        self._busy = 0
        self._tasks: deque[Any] = deque()
        self._jobs: deque[GrantedJob] = deque()  # In the order in which they are to start.
        self._turns = Turns()
        self._prefetch = Prefetch()
        self._extra = 0  # How many jobs may be claimed beyond the free slots.
        self._offered = 0
        self._take_backs = 0

    def _free(self) -> int:
        return self._capacity() - self._busy - len(self._jobs)

    @property
    def jobs_waiting(self) -> int:
        return len(self._jobs)

    @property
    def tasks_wait(self) -> bool:
        return bool(self._tasks)

    @property
    def is_streaming(self) -> bool:
        """Whether quick jobs are being claimed several at a time."""
        return self._extra > 0 and self._prefetch.gets_several

    def add_task(self, request: Any) -> None:
        self._tasks.append(request)

    def forget_tasks(self) -> None:
        with self._lock:
            self._tasks.clear()

    def next_task(self) -> Any:
        """Return an ordinary task that now has a slot, or None."""
        with self._lock:
            if not self._tasks or self._free() <= self._turns.kept:
                return None
            self._busy += 1
            self._turns.task_started()
            return self._tasks.popleft()

    def next_job(self, now: float) -> GrantedJob | None:
        """Return a job that now has a slot."""
        with self._lock:
            if self.next_moment() > now:
                return None
            self._busy += 1
            return self._jobs.popleft()

    def next_moment(self) -> float:
        """Return when a job will start, unless it waits for a slot."""
        with self._lock:
            has_slot = self._jobs and self._busy < self._capacity()
            return self._jobs[0].timing.start_at if has_slot else inf

    def vacate(self, now: float, length: float | None, is_job: bool) -> bool:
        """Free a slot that was in use for `length`. Return whether to ask the store for a job."""
        with self._lock:
            self._busy -= 1
            if length is not None and is_job:
                self._prefetch.observe_job(length)
            elif length is not None:
                self._turns.observe_task(length)
            keeps = self._turns.keeps_freed_slot(now, self._free(), self._busy)
            return keeps or not (self._offered or self._tasks)

    def offer(self, is_open: bool) -> Offer:
        """An ordinary task may yet take a slot before the store has answered."""
        with self._lock:
            only_jobs = is_open and not self._tasks
            self._extra = self._capacity() * self._prefetch.per_slot if only_jobs else 0
            free = self._free() + self._extra if is_open else 0
            self._offered = self._turns.offer(free, bool(self._tasks))
            return Offer(self._offered, only_jobs, self._take_backs)

    def fill(
        self, now: float, jobs: list[GrantedJob], offer: Offer, passed: bool, due: float
    ) -> tuple[list[GrantedJob], float]:
        """Take the store's answer. Return the jobs that have no room, and when to ask again."""
        with self._lock:
            free = max(0, self._free())
            would_overtake = offer.take_backs != self._take_backs
            room = 0 if would_overtake else max(0, self._free() + self._extra)
            last_delay = max((job.claim.delay for job in jobs), default=0.0)
            self._prefetch.observe_answer(len(jobs), offer.slots, passed, last_delay)
            for job in jobs[free:room]:
                soon = min(job.timing.hand_over_by, job.timing.start_at + SLOT_PATIENCE)
                job.timing = job.timing._replace(hand_over_by=soon)
            for job in jobs[:room]:
                self._insert(job)
            self._offered -= min(self._offered, len(jobs))
            back_at = self._turns.observe_answer(now, len(jobs), len(jobs[room:]), due, self._busy)
            return jobs[room:], min(back_at, self.overdue_at())

    def _insert(self, job: GrantedJob) -> None:
        place = len(self._jobs)
        while place and _goes_before(job, self._jobs[place - 1]):
            place -= 1
        self._jobs.insert(place, job)

    def suspend(self) -> None:
        with self._lock:
            self._turns.suspend()

    def overdue_at(self) -> float:
        """Return when the first job will have waited too long for a slot, or for the loop."""
        with self._lock:
            return min((job.timing.hand_over_by for job in self._jobs), default=inf)

    @contextmanager
    def taking_jobs(self, one_goes_back: bool) -> Iterator[list[GrantedJob]]:
        """Remove the jobs that have not gone to the pool, and stop prefetching.

        No new offer is made until the block has given them back.
        """
        with self._lock:
            jobs, self._jobs, self._extra = list(self._jobs), deque(), 0
            self._take_backs += one_goes_back or bool(jobs)
            self._prefetch.end()
            yield jobs


def _goes_before(job: GrantedJob, waiting: GrantedJob) -> bool:
    """An answer that was slow to come makes its jobs' moments late, so a later job of the same
    line may seem to be due first."""
    may_share_line = (job.claim.task, job.claim.keys) == (waiting.claim.task, waiting.claim.keys)
    return job.timing.start_at < waiting.timing.start_at and not may_share_line

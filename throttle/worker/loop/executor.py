"""Starts jobs and ordinary tasks in the pool's slots, and reports how each job ends.

Only Celery's loop feeds the pool. The sections below say which thread calls each method.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import Any

from celery.exceptions import TimeLimitExceeded

from throttle import signals
from throttle.jobs import progress
from throttle.jobs.outcomes import Outcome
from throttle.jobs.overload import strained_rules
from throttle.rules.keys import Key
from throttle.store.wire.causes import cut
from throttle.store.wire.failures import Failure
from throttle.store.wire.jobs import Discard, Job
from throttle.worker.celery_compat.pool import Pool
from throttle.worker.celery_compat.run import Run
from throttle.worker.celery_compat.shutdown import is_shutting_down
from throttle.worker.celery_compat.strategies import Requests
from throttle.worker.job import GrantedJob, State
from throttle.worker.loop.batch import BatchRun, PartRun
from throttle.worker.loop.discards import Discards
from throttle.worker.loop.run import JobRun, Reply
from throttle.worker.loop.slots import Offer, Slots
from throttle.worker.loop.thread import Loop
from throttle.worker.news import Ended, News
from throttle.worker.policy.staleness import Staleness
from throttle.worker.specs import Specs, as_invalid


class Executor:
    def __init__(
        self,
        worker: str,
        pool: Pool,
        requests: Requests,
        specs: Specs,
        staleness: Staleness,
        discards: Discards,
        news: News,
        loop: Loop,
    ) -> None:
        self.runs: set[Run] = set()
        self._worker = worker
        self._pool = pool
        self._requests = requests
        self._specs = specs
        self._staleness = staleness
        self._discards = discards
        self._news = news
        self._loop = loop
        self._slots = Slots(pool.capacity)
        self._is_connected = False
        self._loop_moves = False
        self._timer_at = inf
        pool.keep_through_flush(self.runs)

    # What the engine and Celery call, on the loop.

    def open(self) -> None:
        self._is_connected, self._timer_at = True, inf
        self._loop.post(self._on_loop_moved)

    def close(self) -> None:
        """Drop all that still waits. The broker and the store will deliver it again."""
        self._is_connected = self._loop_moves = False
        self._slots.forget_tasks()
        self.take_back()

    def submit(self, request: Any) -> None:
        """Take an ordinary task."""
        self._slots.add_task(request)
        if self._loop.is_here:
            self._start_waiting()
        else:
            self._start_tasks()

    # What the dispatcher calls, on its thread.

    @property
    def is_open(self) -> bool:
        return self._is_connected and self._loop_moves and not is_shutting_down()

    @property
    def is_streaming(self) -> bool:
        return self._slots.is_streaming

    def capacity(self) -> int:
        return self._pool.capacity()

    def offer(self, now: float) -> Offer:
        if self._slots.overdue_at() < now:
            # The loop may be stuck, as in a soft shutdown. Claim nothing more until it has moved.
            self._loop_moves = False
            self.take_back()
            self._loop.post(self._on_loop_moved)
        return self._slots.offer(self.is_open)

    def fill(
        self, now: float, jobs: list[GrantedJob], offer: Offer, passed: bool, due: float
    ) -> float:
        """Take the jobs that the store has granted. Return when to ask again at the latest."""
        if not self.is_open:
            self._give_back(jobs)
            self.suspend()
            return inf
        unplaced, back_at = self._slots.fill(now, jobs, offer, passed, due)
        self._give_back(unplaced)
        if jobs or self._slots.tasks_wait:
            self._loop.post(self._start_waiting)
        return back_at

    def suspend(self) -> None:
        """No job can be claimed for now."""
        self._slots.suspend()
        if self._slots.tasks_wait:
            self._loop.post(self._start_waiting)

    def discard(self, partition: str, job: Job) -> None:
        """Tell Celery of a job that the store has discarded."""
        self._loop.post(partial(self._discard, partition, job))

    def send_signal(self, name: str, rule: str, key: Key) -> None:
        """Its handlers run on the loop, where a slow one cannot keep leases from being renewed."""
        self._loop.post(partial(getattr(signals, name).send, sender=rule, rule=rule, key=key))

    def take_back(self, *ahead: GrantedJob) -> None:
        """Give back the jobs that have not gone to the pool, and any `ahead` of them."""
        with self._slots.taking_jobs(bool(ahead)) as jobs:
            self._give_back([*ahead, *jobs])
        if jobs and self._slots.tasks_wait:
            self._loop.post(self._start_waiting)

    def _give_back(self, jobs: list[GrantedJob]) -> None:
        for job in reversed(jobs):  # A bucket can best refund its latest grant.
            self._news.release(job, Outcome.UNUSED)
        if jobs:
            self._news.wake()

    # What runs on the loop.

    def _on_loop_moved(self) -> None:
        self._loop_moves = True
        self._news.wake()

    def _discard(self, partition: str, job: Job) -> None:
        assert job.discard
        if is_open := self.is_open:
            self._discards.of_stored(job, job.discard)
        outcome = Outcome.ENDED if is_open else Outcome.UNUSED
        self._news.tell(partition, Ended(job.token, outcome))

    def _start_waiting(self) -> None:
        slots = self._slots
        for _ in range(slots.jobs_waiting):  # Bounded, or the solo pool might never leave it.
            now = time.monotonic()
            if not (job := slots.next_job(now)):
                break
            self._start_job(job, now)
        if slots.jobs_waiting and (moment := slots.next_moment()) < self._timer_at:
            self._timer_at = moment
            self._loop.call_at(moment, self._on_timer)
        self._start_tasks()

    def _on_timer(self) -> None:
        self._timer_at = inf
        self._start_waiting()

    def _start_tasks(self) -> None:
        while self._slots.tasks_wait and (request := self._slots.next_task()):
            run = Run(partial(self._vacate, time.monotonic()))
            self.runs.add(run)
            try:
                self._pool.execute(run, request)
            finally:
                if not run.reached_pool:
                    run.end()

    def _start_job(self, job: GrantedJob, now: float) -> None:
        on_end = partial(self._on_job_end, now)
        is_batch = job.claim.others or (
            (spec := self._specs.by_task.get(job.claim.task)) and spec.batch
        )
        run = (BatchRun if is_batch else JobRun)(
            job, self._worker, progress.open_cell(), self._on_job_start, on_end
        )
        self.runs.add(run)
        if not (self.is_open and now <= job.timing.hand_over_by and job.move(State.HANDED_OVER)):
            self.take_back(job)  # Those behind it must not overtake it.
            run.drop()
            return
        try:
            if isinstance(run, BatchRun):
                self._execute_batch(run)
            else:
                self._execute(run)
        except Exception as error:
            # A signal handler may just have stopped the pool.
            if is_shutting_down() and not job.has_run:
                self.take_back(job)
            else:
                self._announce_invalid(job, error)
                self._news.release(job, Outcome.FAILED if job.has_run else Outcome.INVALID)
        finally:
            if not run.reached_pool:
                run.end()

    def _execute(self, run: JobRun) -> None:
        job = run.job
        message = job.decoded or self._specs.unpack(job.claim.message)
        if job.claim.redelivered:
            message.delivery_info["redelivered"] = True
        if request := self._requests.make(job.claim.task, message, run.ack, run.reject):
            self._pool.before_cancel(request, run.cancel)
            self._pool.execute(run, request)

    def _execute_batch(self, run: BatchRun) -> None:
        for part in run.parts:
            with self._failing([part]):
                self._execute(part)
        with self._failing(run.parts):
            run.hand_over()

    @contextmanager
    def _failing(self, parts: list[PartRun]) -> Iterator[None]:
        """An error in the block fails these jobs of a batch, and no others."""
        try:
            yield
        except Exception as error:
            if is_shutting_down():
                raise
            for part in parts:
                if not (part.has_ended or part.is_discarded):
                    self._announce_invalid(part.job, error)
                    part.pass_over(Outcome.FAILED if part.job.has_run else Outcome.INVALID)

    def _announce_invalid(self, job: GrantedJob, error: Exception) -> None:
        discard = Discard("invalid", as_invalid(error))
        self._discards.of_stored(job.claim, discard)
        job.failure = Failure(discard.reason, cut(str(discard.error)))

    # What the pool calls, on a thread of its choice.

    def _on_job_start(self, run: JobRun, accepted_at: float) -> None:
        job = run.job
        if not job.claim.others:  # A batch is slow to hand over, which is no excuse for other jobs.
            self._staleness.observe(accepted_at - job.timing.start_at)
        self._news.started(job, run.reply is Reply.ACK)

    def _on_job_end(self, began_at: float, run: Run) -> None:
        assert isinstance(run, JobRun)
        _, _, pause, strained = run.feedback
        if run.has_timed_out:
            spec = self._specs.by_task[run.job.claim.task]
            strained = strained_rules(spec.rules, TimeLimitExceeded(), time.monotonic() - began_at)
        # The store must hear of a RetryAfter no later than of the slot that it frees.
        outcome = run.outcome(self.is_open)
        if outcome is Outcome.UNUSED and run.reached_pool:
            self.take_back(run.job)
        if isinstance(run, BatchRun) and (parts := run.separate_ends(self.is_open)):
            self._news.release_each(run.job, parts, strained)
        else:
            self._news.release(run.job, outcome, pause, strained)
        progress.close_cell(run.cell)
        if pause:
            self.take_back()
        self._vacate(began_at, run)
        if pause:
            self._news.wake_at(0)
        else:
            self._news.wake_for_end(run.job, outcome, bool(strained))

    def _vacate(self, began_at: float, run: Run) -> None:
        self.runs.discard(run)
        now, slots = time.monotonic(), self._slots
        if slots.vacate(now, now - began_at if run.reached_pool else None, run.is_job):
            self._news.wake()
        if slots.jobs_waiting or slots.tasks_wait:
            if self._pool.calls_back_on_loop and run.reached_pool:
                self._start_waiting()
            else:
                self._loop.post(self._start_waiting)

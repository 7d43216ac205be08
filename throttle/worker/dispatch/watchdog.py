"""Frees the permits of jobs that are not running, although the pool has not said so.

The dispatcher renews every lease of a worker whose loop is stuck, as on a dead broker connection,
or whose pool process is frozen. So it looks at what the pool processes themselves have noted.
It runs on the dispatcher's thread.
"""

from __future__ import annotations

import logging

from throttle.jobs import progress
from throttle.jobs.outcomes import Outcome
from throttle.store.wire.failures import Failure
from throttle.worker.celery_compat.run import Run
from throttle.worker.job import GrantedJob, State
from throttle.worker.loop.run import JobRun
from throttle.worker.news import News

logger = logging.getLogger("throttle")


class Watchdog:
    def __init__(self, runs: set[Run], news: News, patience: float) -> None:
        self._runs = runs
        self._news = news
        self._patience = patience
        self._ended_since: dict[tuple[GrantedJob, int], float] = {}

    def check(self, now: float) -> None:
        earlier, self._ended_since = self._ended_since, {}
        for run in self._runs.copy():
            if not isinstance(run, JobRun):
                continue
            job, (is_taken, outcome) = run.job, progress.read(run.cell)
            if job.state is State.RELEASED:
                continue
            if outcome:
                stage = job, progress.recorded(run.cell)  # A batch is not stuck while that grows.
                self._ended_since[stage] = earlier.get(stage, now)
                if now - self._ended_since[stage] >= self._patience:
                    self._free(job, outcome, "has ended, but the pool has not reported that")
            # A pool process notes that it has the job and only then reads the clock, so either it
            # is seen here or it finds that it is too late.
            elif job.state is State.HANDED_OVER and not is_taken and now > job.timing.accept_by:
                self._free(job, Outcome.UNUSED, "has not begun, and goes back")

    def _free(self, job: GrantedJob, outcome: Outcome, what: str) -> None:
        logger.warning(
            "Task %s[%s] %s. It gives up its permits. This worker is stuck: look for a dead "
            "connection to the broker or result backend, or for a frozen pool process.",
            job.claim.task,
            job.claim.task_id,
            what,
        )
        if outcome is Outcome.FAILED:  # It may have been rejected, and must then be kept.
            job.failure = Failure("lost", "Its body raised an error while its worker was stuck")
        self._news.release(job, outcome)

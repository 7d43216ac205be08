"""A job's stay in the pool. It stands in for the broker, which Celery acks and rejects to.

The pool calls it back: on Celery's loop in prefork and solo, and otherwise on its own threads.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from throttle.jobs.grants import Grant
from throttle.jobs.outcomes import Feedback, Outcome, outcome_of_result
from throttle.jobs.runtime import run_job
from throttle.worker.celery_compat.events import send_held_again
from throttle.worker.celery_compat.run import Run, Target
from throttle.worker.celery_compat.strategies import forget_request
from throttle.worker.job import GrantedJob, State
from throttle.worker.loop.failures import failure_of


class Reply(Enum):
    """What Celery has told the broker."""

    NONE = auto()
    ACK = auto()
    REQUEUE = auto()
    CANCELLED = auto()  # It has killed the task, and an ack that follows does not count.


class JobRun(Run):
    is_job = True

    def __init__(
        self,
        job: GrantedJob,
        worker: str,
        cell: int,
        on_start: Callable[[JobRun, float], None],
        on_end: Callable[[Run], None],
    ) -> None:
        super().__init__(on_end)
        self.job = job
        self.cell = cell  # Where its pool process notes how far it has got.
        self.reply = Reply.NONE
        self.feedback = Feedback()
        self.shares_secrets = False  # Its error may quote what another job of its batch hides.
        self._worker = worker
        self._on_start = on_start
        self._traced = Outcome.FAILED
        self._acks_late = True
        self._is_rejected = False

    def ack(self, *_: Any, **__: Any) -> None:
        if self.reply is not Reply.CANCELLED:
            self.reply = Reply.ACK

    def reject(self, _logger: Any = None, _errors: Any = None, requeue: bool = False) -> None:
        self.reply, self._is_rejected = Reply.REQUEUE if requeue else Reply.ACK, True

    def cancel(self) -> None:
        if self.reply is Reply.NONE:
            self.reply = Reply.CANCELLED

    def _ack_early(self) -> None:
        """A cold shutdown's handler can end the run before Celery has got as far as its own ack."""
        if not self._acks_late:
            self.ack()

    def wrap(self, target: Target, args: Any, time_limit: float | None) -> tuple[Target, Any]:
        claim, timing = self.job.claim, self.job.timing
        self._acks_late = self.request.task.acks_late
        grant = Grant(
            claim.task,
            self._worker,
            claim.token,
            self.cell,
            timing.stale_at,
            timing.lifetime,
            timing.accept_by,
            time_limit,
            claim.returns,
            claim.refusals,
            claim.waited,
            claim.keys,
            self.job.partition,
            self.job.server,
        )
        return run_job, (tuple(grant), target, *args)

    def on_accepted(self, pid: int, accepted_at: float) -> None:
        # If it is too late, `run_job` will not run it.
        if accepted_at <= self.job.timing.accept_by and self.job.move(State.RUNNING):
            self._ack_early()
            super().on_accepted(pid, accepted_at)
            self._on_start(self, accepted_at)

    def on_return(self, result: Any, **kwargs: Any) -> None:
        if isinstance(result, Feedback):
            self.feedback, result = result, result.result
        if not self.feedback.back:
            self._traced = outcome_of_result(result)
            self._ack_early()
            super().on_return(result, **kwargs)
            return
        forget_request(self.request)
        if self.job.state is State.RUNNING:
            pause = self.feedback.pause
            why = "not begun"
            if pause:
                why = f"RetryAfter({pause.seconds:g})" if pause.seconds else "spend"
            send_held_again(self.request, why)

    def end(self) -> None:
        if self.reached_pool and not self.has_ended and self.outcome(True) is Outcome.FAILED:
            self.job.failure = failure_of(self, self._is_rejected, self.shares_secrets)
        super().end()

    def drop(self) -> None:
        self.feedback = Feedback(Outcome.UNUSED)
        super().drop()

    def outcome(self, is_open: bool) -> Outcome:
        """Return how the job's lease ends. A worker that is shutting down is not open."""
        if self.feedback.back:
            return self.feedback.back
        if not self.reached_pool:
            if self.reply is Reply.ACK:
                return Outcome.REVOKED  # Or expired.
            return Outcome.IGNORED if is_open else Outcome.UNUSED
        if self.reply is Reply.ACK:
            return Outcome.FAILED if self._traced is Outcome.REJECTED else self._traced
        # A broker would deliver it again.
        is_asked_for = self.reply is Reply.REQUEUE and self._traced is Outcome.REJECTED
        return Outcome.REJECTED if is_asked_for else Outcome.RETURNED

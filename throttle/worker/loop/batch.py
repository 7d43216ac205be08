"""A batch's stay in the pool. Celery sees a request for each job, and the pool one call for all.

Celery's loop hands it over, and the pool calls it back as it does any job's run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from throttle.jobs import progress
from throttle.jobs.outcomes import GOES_BACK, UNSTARTED, Feedback, Outcome
from throttle.rules.hiding import hides_arguments
from throttle.worker.batch_runtime import run_batch
from throttle.worker.celery_compat.run import Run, Target
from throttle.worker.celery_compat.strategies import forget_request
from throttle.worker.celery_compat.traces import as_worker_lost, is_active
from throttle.worker.job import GrantedJob, State
from throttle.worker.loop.run import JobRun, Reply
from throttle.worker.news import Part


class PartRun(JobRun):
    """One job of a batch. What Celery hands to the pool for it is kept for the batch."""

    def __init__(self, job: GrantedJob, worker: str, cell: int) -> None:
        super().__init__(job, worker, cell, lambda *_: None, lambda _: None)
        job.move(State.HANDED_OVER)

    def apply(
        self,
        on_apply: Target,
        in_process: bool,
        target: Target,
        args: Any,
        kwargs: Any,
        **options: Any,
    ) -> None:
        self.pool, self.call = (on_apply, in_process), (target, *args)
        super().apply(self._keep, False, target, args, kwargs, **options)

    def _keep(self, *_: Any, **options: Any) -> None:
        self.options = options  # With the callbacks that the pool would have had.

    @property
    def is_discarded(self) -> bool:
        """Whether Celery has found it revoked or expired."""
        return self.reply is Reply.ACK and not self.reached_pool

    def pass_over(self, outcome: Outcome) -> None:
        """End it with nothing more to tell Celery."""
        self.feedback = Feedback(outcome)
        if self.request:
            forget_request(self.request)
        Run.end(self)


class BatchRun(JobRun):
    def __init__(
        self,
        job: GrantedJob,
        worker: str,
        cell: int,
        on_start: Callable[[JobRun, float], None],
        on_end: Callable[[Run], None],
    ) -> None:
        super().__init__(job, worker, cell, on_start, on_end)
        self.parts = [
            PartRun(GrantedJob(claim, job.timing, None, job.partition, job.server), worker, cell)
            for claim in job.claim.each()
        ]
        self.in_pool: list[PartRun] = []

    def hand_over(self) -> None:
        """Make one call of those that Celery has handed over. The shortest time limits hold."""
        self.in_pool = parts = [part for part in self.parts if part.reached_pool]
        if not parts:
            return
        if any(hides_arguments(part.request.request_dict) for part in parts):
            for part in parts:
                part.shares_secrets = True
        self.request, options = parts[0].request, dict(parts[0].options)
        for name in ("timeout", "soft_timeout"):
            options[name] = min(filter(None, (x.options.get(name) for x in parts)), default=None)
        options |= {
            "accept_callback": lambda *args: _tell(parts, "accept_callback", *args),
            "error_callback": self._fail,
            "timeout_callback": self._time_out,
        }
        self.apply(*parts[0].pool, run_batch, [part.call for part in parts], {}, **options)

    def wrap(self, target: Target, args: Any, time_limit: float | None) -> tuple[Target, Any]:
        _, (grant, *_) = super().wrap(target, (), time_limit)
        return target, (grant, args)

    def on_return(self, result: Any, **kwargs: Any) -> None:
        if isinstance(result, list):
            returns = zip(self.in_pool, result, strict=True)
            _call_all((part.options["callback"], (own,), kwargs) for part, own in returns)
        else:  # Its greenlet was killed, or its thread has met a BaseException.
            self._cut_short("callback", result)

    def _fail(self, error: Any, *_: Any, **__: Any) -> None:
        self._cut_short("error_callback", error)

    def _time_out(self, soft: bool, timeout: float) -> None:
        _tell(self.in_pool if soft else self._unrecorded, "timeout_callback", soft, timeout)

    @cached_property
    def _unrecorded(self) -> list[PartRun]:
        """Once the call has been cut short, those whose ends Celery's tracer had yet to record."""
        count = progress.recorded(self.cell)
        for part in self.in_pool[:count]:
            part.pass_over(Outcome.IGNORED)
        return self.in_pool[count:]

    def _cut_short(self, callback: str, error: Any) -> None:
        """If a job was terminated, only that one is revoked. The others have lost their process."""
        parts = self._unrecorded
        if any(part.reply is Reply.CANCELLED for part in parts):  # Celery will cancel the rest too.
            for part in parts:
                part.cancel()
            _tell(parts, callback, error)
            return
        revoked = [part for part in parts if not is_active(part.request)]
        try:
            _tell(revoked or parts, callback, error)
        finally:
            if revoked:
                others = [part for part in parts if not part.has_ended]
                why = f"Its batch was terminated with the job {revoked[0].job.claim.task_id}."
                _tell(others, "error_callback", as_worker_lost(why))

    def drop(self) -> None:
        for part in self.in_pool:
            part.drop()
        super().drop()

    def end(self) -> None:
        if not self.has_ended:
            for part in self.parts:
                part.end()
            pause = next(filter(None, (part.feedback.pause for part in self.parts)), None)
            strained = {name for part in self.parts for name in part.feedback.strained}
            self.feedback = Feedback(None, None, pause, tuple(strained))
        Run.end(self)

    def outcome(self, is_open: bool) -> Outcome:
        """Return that of the job which speaks for the call."""
        outcomes = [part.outcome(is_open) for part in self.parts]
        return outcomes[_keeper(outcomes)]

    def separate_ends(self, is_open: bool) -> list[Part]:
        """Return how each job ends, the keeper of the grant first, unless they can end as one."""
        ends = [
            Part(place, part.job, part.outcome(is_open), part.feedback.pause)
            for place, part in enumerate(self.parts, 1)
        ]
        are_alike = all(x.outcome is ends[0].outcome and x.pause is ends[0].pause for x in ends)
        if are_alike and ends[0].outcome in (Outcome.SUCCEEDED, *GOES_BACK):
            return []
        return [ends.pop(_keeper([each.outcome for each in ends])), *ends]


def _keeper(outcomes: list[Outcome]) -> int:
    """A grant is refunded if its job did not start, and counts as a success if that was one."""
    if Outcome.SUCCEEDED in outcomes:
        return outcomes.index(Outcome.SUCCEEDED)
    return next((index for index, each in enumerate(outcomes) if each not in UNSTARTED), 0)


def _tell(parts: list[PartRun], callback: str, *args: Any) -> None:
    _call_all((part.options[callback], args, {}) for part in parts)


def _call_all(calls: Iterable[tuple[Target, tuple[Any, ...], dict[str, Any]]]) -> None:
    """What one job's callback raises must not keep the others from theirs."""
    errors = []
    for callback, args, kwargs in calls:
        try:
            callback(*args, **kwargs)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]

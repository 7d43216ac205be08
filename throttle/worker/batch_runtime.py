"""What the pool runs for a batch: each of its jobs in turn, as any job is run."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from celery import current_app
from celery.exceptions import SoftTimeLimitExceeded

from throttle.jobs import progress
from throttle.jobs.batches import RunningBatch
from throttle.jobs.grants import Grant
from throttle.jobs.outcomes import Feedback, Outcome
from throttle.jobs.runtime import give_back, run_job
from throttle.rules.retry_after import RetryAfter
from throttle.worker.celery_compat.before_start import (
    EarlyCall,
    Hook,
    has_before_start,
    standing_in,
)
from throttle.worker.celery_compat.traces import Trace


def run_batch(fields: tuple[Any, ...], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Return what `run_job` does for each call of the tracer. All have the one grant."""
    grant = Grant(*fields)
    progress.note_taken(grant.cell)
    if time.monotonic() > grant.accept_by:
        progress.note_ended(grant.cell, Outcome.UNUSED)
        return [Feedback(Outcome.UNUSED)] * len(calls)
    task = current_app.tasks[grant.task]
    traces = [Trace(task, *call) for call in calls]
    wanted = [None if each.is_duplicate() else each for each in traces]
    with suppress(Exception):  # The tracer will report a result backend that is down.
        for each in filter(None, wanted[1:]):
            each.note_started()
    batch = RunningBatch(task, [each.arguments if each else None for each in wanted])
    with batch.tracing():
        return _trace_all(batch, traces, grant._replace(accept_by=inf))


def _trace_all(batch: RunningBatch, traces: list[Trace], grant: Grant) -> list[Any]:
    results: list[Any] = []
    before_call, after_call = tuple(grant), tuple(grant._replace(stale_at=inf))
    all_are_recorded = True
    hooks = _Hooks(batch, traces)
    rest: Feedback | None = None  # How the remaining jobs go back, if they do.
    for index in range(len(traces)):
        if index >= hooks.stop:
            rest = Feedback(Outcome.UNUSED)
        if rest and index not in hooks.refused:
            result = rest
        else:
            is_settled = batch.has_called or index in hooks.refused  # It needs no fresh permit.
            result = run_job(after_call if is_settled else before_call, hooks.trace, index)
        if isinstance(result, Feedback) and result.back:
            all_are_recorded = False
            if index not in hooks.refused:
                rest = rest or _way_back(batch, result)
        results.append(result)
        if all_are_recorded:
            progress.note_recorded(grant.cell, len(results))
    if rest:
        progress.note_ended(grant.cell, Outcome.DEFERRED if batch.has_called else Outcome.UNUSED)
    return results


def _way_back(batch: RunningBatch, own: Feedback) -> Feedback | None:
    """One job goes back. Return how those behind it do, if they must."""
    if batch.has_called:
        return own if batch.error else None
    return None if own.pause and not own.pause.keep_place else Feedback(Outcome.UNUSED)


class _Hooks:
    """Once one job has passed its `before_start`, that of each later job is called at once.

    Celery's signals stay around each job's own trace: their handlers expect one task at a time.
    """

    def __init__(self, batch: RunningBatch, traces: list[Trace]) -> None:
        self.refused: set[int] = set()  # The jobs whose hooks have raised.
        self.stop = len(traces)  # From this job on, all others go back unused.
        self._batch, self._traces = batch, traces
        self._has_hook = has_before_start(batch.task)
        self._early: dict[int, EarlyCall] = {}

    def trace(self, index: int) -> Any:
        trace = self._traces[index]
        if not self._has_hook:
            self._batch.turn_to(index)
            return trace.run()
        self._batch.turn_away()
        with standing_in(self._batch.task, trace.hostname, partial(self._before_start, index)):
            return trace.run()

    def _before_start(self, index: int, hook: Hook, *call: Any) -> None:
        if index in self._early:
            self._early[index].take_effect()
        else:
            try:
                hook(*call)
            except Exception as error:
                self._refuse(index, error)
                raise
            self._call_early(hook, index + 1)
        if index >= self.stop:
            give_back()
        self._batch.turn_to(index)

    def _call_early(self, hook: Hook, start: int) -> None:
        batch = self._batch
        for index in range(start, len(self._traces)):
            if batch.arguments[index] and index not in self._early:
                early = EarlyCall(batch.task, hook, self._traces[index].new_request())
                self._early[index] = early
                if early.error is not None:
                    self._refuse(index, early.error)

    def _refuse(self, index: int, error: Exception) -> None:
        self.refused.add(index)
        self._batch.leave_out(index)
        if isinstance(error, SoftTimeLimitExceeded):  # It strikes once, so a body would have none.
            self.stop = 0
        elif isinstance(error, RetryAfter) and error.keep_place:  # None may overtake it.
            self.stop = index
        for later in range(self.stop, len(self._traces)):
            self._batch.leave_out(later)

"""What the pool runs for a batch: each of its jobs in turn, as any job is run."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

from celery import current_app

from throttle.jobs import progress
from throttle.jobs.batches import RunningBatch
from throttle.jobs.grants import Grant
from throttle.jobs.outcomes import Feedback, Outcome
from throttle.jobs.runtime import run_job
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
    for index in range(len(traces)):
        result = run_job(after_call if batch.has_called else before_call, hooks.trace, index)
        if isinstance(result, Feedback) and result.back:
            if batch.error or not batch.has_called:  # The rest go back with it, or were refused.
                results += [
                    run_job(after_call, hooks.trace, x) if hooks.has_refused(x) else result
                    for x in range(index, len(traces))
                ]
                progress.note_ended(grant.cell, result.back)
                return results
            all_are_recorded = False
        results.append(result)
        if all_are_recorded:
            progress.note_recorded(grant.cell, len(results))
    return results


class _Hooks:
    """Once one job has passed its `before_start`, that of each later job is called at once.

    Celery's signals stay around each job's own trace: their handlers expect one task at a time.
    """

    def __init__(self, batch: RunningBatch, traces: list[Trace]) -> None:
        self._batch, self._traces = batch, traces
        self._has_hook = has_before_start(batch.task)
        self._early: dict[int, EarlyCall] = {}

    def trace(self, index: int) -> Any:
        self._batch.turn_to(index)
        trace = self._traces[index]
        if not self._has_hook:
            return trace.run()
        with standing_in(self._batch.task, trace.hostname, partial(self._before_start, index)):
            return trace.run()

    def has_refused(self, index: int) -> bool:
        return index in self._early and self._early[index].error is not None

    def _before_start(self, index: int, hook: Hook, *call: Any) -> None:
        batch = self._batch
        if index in self._early:
            self._early[index].take_effect()
            return
        try:
            hook(*call)
        except Exception:
            batch.leave_out(index)
            raise
        for later in range(index + 1, len(self._traces)):
            if batch.arguments[later] and later not in self._early:
                self._early[later] = EarlyCall(batch.task, hook, self._traces[later].new_request())
                if self.has_refused(later):
                    batch.leave_out(later)

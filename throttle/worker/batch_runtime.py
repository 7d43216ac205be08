"""What the pool runs for a batch: each of its jobs in turn, as any job is run."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import Any

from celery import current_app

from throttle.jobs import progress
from throttle.jobs.batches import RunningBatch
from throttle.jobs.grants import Grant
from throttle.jobs.outcomes import Feedback, Outcome
from throttle.jobs.runtime import run_job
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
    for index, trace in enumerate(traces):
        batch.turn_to(index)
        result = run_job(after_call if batch.has_called else before_call, trace.run)
        if isinstance(result, Feedback) and result.back:
            if batch.error or not batch.has_called:  # The rest go back with it.
                return results + [result] * (len(traces) - index)
            all_are_recorded = False
        results.append(result)
        if all_are_recorded:
            progress.note_recorded(grant.cell, len(results))
    return results

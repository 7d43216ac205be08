"""Whether this process has run a task with hidden arguments.

A thread or greenlet knows nothing of the task that gave it its work, and may outlive that task or
start others. So from then on, any of them may hold such arguments.
"""

from __future__ import annotations

from typing import Any

from celery.signals import task_prerun

from throttle.jobs.batches import hidden_with_batch
from throttle.rules.hiding import hides_arguments

_has_run = False


def watch_hidden_tasks() -> None:
    task_prerun.connect(_note_start, weak=False, dispatch_uid="throttle.hidden")


def has_run_hidden_task() -> bool:
    return _has_run


def _note_start(task: Any, **_: Any) -> None:
    global _has_run
    if not _has_run and hides_arguments(hidden_with_batch(vars(task.request))):
        _has_run = True

"""Which threads of this process may be working for a task with hidden arguments.

A thread knows nothing of the task that gave it its work. So any may be while such a task runs, and
those that outlive the task may be for as long as they live.
"""

from __future__ import annotations

import threading
from typing import Any
from weakref import WeakSet

from celery.signals import task_postrun, task_prerun

from throttle.jobs.batches import hidden_with_batch
from throttle.rules.hiding import hides_arguments

_running: set[int] = set()  # The ids of their request objects, since a task id may run twice.
_outliving: WeakSet[threading.Thread] = WeakSet()


def watch_hidden_tasks() -> None:
    task_prerun.connect(_note_start, weak=False, dispatch_uid="throttle.hidden")
    task_postrun.connect(_note_end, weak=False, dispatch_uid="throttle.hidden")


def may_work_for_hidden_task() -> bool:
    return bool(_running) or threading.current_thread() in _outliving


def _note_start(task: Any, **_: Any) -> None:
    if hides_arguments(hidden_with_batch(vars(task.request))):
        _running.add(id(task.request))


def _note_end(task: Any, **_: Any) -> None:
    if id(task.request) in _running:
        _outliving.update(threading.enumerate())
        _running.remove(id(task.request))

"""What Celery is doing on this thread."""

from __future__ import annotations

import threading
from typing import Any

from billiard.pool import PoolThread
from celery._state import _task_stack
from celery.utils.timer2 import Timer


def running_requests() -> list[Any]:
    """Return the requests of the tasks that run here, by a message or by `apply()`, outer first."""
    requests: list[Any] = []
    for depth, task in enumerate(tasks := _task_stack.stack):
        earlier_calls = sum(each is task for each in tasks[:depth])
        requests += task.request_stack.stack[earlier_calls : earlier_calls + 1]
    return [each for each in requests if not each.called_directly]


def is_on_celerys_thread() -> bool:
    """Whether this thread runs a worker's timers, or the callbacks of its pool."""
    return isinstance(threading.current_thread(), Timer | PoolThread)

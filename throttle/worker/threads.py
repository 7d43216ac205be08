"""From Celery 5.5, a cold shutdown tries to kill running tasks, which the threads pool cannot do.

The signal handler then raises NotImplementedError into whatever the loop was running. There it
would pass for the fault of the job in hand, which would be failed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.concurrency.thread import TaskPool
from celery.platforms import EX_FAILURE
from celery.worker import state


def guard_cold_shutdown(consumer: Any) -> None:
    """Make the worker exit as that error would, with one that nothing catches on the way."""
    for name in ("cancel_active_requests", "cancel_all_unacked_requests"):  # From 5.6, and in 5.5.
        if isinstance(consumer.pool, TaskPool) and hasattr(consumer, name):
            setattr(consumer, name, partial(_cancel_or_exit, getattr(consumer, name)))


def _cancel_or_exit(cancel: Callable[[], None]) -> None:
    try:
        cancel()
    except NotImplementedError:
        state.should_terminate = True
        raise SystemExit(EX_FAILURE) from None

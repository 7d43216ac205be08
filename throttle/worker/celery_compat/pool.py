"""One face for Celery's five pools."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import billiard
from celery.exceptions import TaskRevokedError

from throttle.worker.celery_compat.prefork import flush_pool
from throttle.worker.celery_compat.run import Run

# Set while a request's own code carries it from `execute` to the pool.
_current: ContextVar[Run | None] = ContextVar("throttle_run", default=None)


def is_spawned(consumer: Any) -> bool:
    """Whether the pool will start its processes as fresh interpreters, and not by a fork."""
    controller = consumer.controller
    chosen = getattr(controller, "pool_start_method", "fork")  # From Celery 5.7.
    has_processes = controller.pool_cls.uses_semaphore
    return bool(has_processes and (chosen != "fork" or billiard.get_start_method() != "fork"))


def assigned_settings(app: Any) -> dict[str, Any]:
    """Return the settings that a spawned process is sent. It loads the others itself."""
    return dict(app.__reduce_keys__()["changes"])


def import_in_spawned(app: Any, module: str) -> None:
    """Have each spawned process import a module as it starts, though the app may not."""
    app.conf.include = (*app.conf.include, module)


class Pool:
    def __init__(self, consumer: Any) -> None:
        self._pool = pool = consumer.pool
        self._controller = consumer.controller
        # Of the pools that are not green, threads and solo can pass a buffer, and prefork cannot.
        self._in_process = bool(pool.is_green or pool.body_can_be_buffer)
        self._on_apply, pool.on_apply = pool.on_apply, self._apply
        self._can_flush = bool(pool.uses_semaphore and consumer.hub and pool.flush)
        self.calls_back_on_loop = bool(consumer.hub) and not self._in_process

    def keep_through_flush(self, runs: set[Run]) -> None:
        if self._can_flush:
            self._pool.flush = partial(flush_pool, self._pool.flush, runs)

    def capacity(self) -> int:
        if not self._pool.active:
            return 0
        if scaler := getattr(self._controller, "autoscaler", None):
            return int(scaler.max_concurrency)
        if self._pool.is_green:  # In Celery 5.4, gevent's `num_processes` counts the busy ones.
            return int(self._pool._pool.size)
        return int(self._pool.num_processes)

    def execute(self, run: Run, request: Any) -> None:
        """Unless the run has then `reached_pool`, the caller must end it."""
        run.request = request
        token = _current.set(run)
        try:
            request.execute_using_pool(self._pool)
        except TaskRevokedError:
            pass
        finally:
            _current.reset(token)

    def before_cancel(self, request: Any, notice: Callable[[], None]) -> None:
        """Celery acks a greenlet that it has killed, trusting that the broker cannot hear it."""
        if self._pool.is_green and request.task.acks_late:
            theirs = request.cancel

            def cancel(*args: Any, **kwargs: Any) -> None:
                notice()
                theirs(*args, **kwargs)

            request.cancel = cancel

    def _apply(self, target: Any, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
        run = _current.get()
        if run is None or run.reached_pool:
            return self._on_apply(target, args, kwargs, **options)
        return run.apply(self._on_apply, self._in_process, target, args, kwargs, **options)

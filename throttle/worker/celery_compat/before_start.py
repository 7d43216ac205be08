"""Calls a task's `before_start` for a job that Celery's tracer has yet to reach."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from celery.app.task import Context
from celery.app.trace import task_has_custom
from celery.exceptions import Reject, Retry

from throttle.worker.celery_compat.builtins import trace_again

Hook = Callable[..., Any]
_stand_in: ContextVar[Hook | None] = ContextVar("throttle_before_start", default=None)
_early_request: ContextVar[Context | None] = ContextVar("throttle_early_request", default=None)


def has_before_start(task: Any) -> bool:
    return bool(task_has_custom(task, "before_start"))


@contextmanager
def standing_in(task: Any, hostname: str, stand_in: Hook) -> Iterator[None]:
    """Have the tracer call `stand_in` with the task's own hook and its arguments."""
    intercept_before_start(task, hostname)
    token = _stand_in.set(stand_in)
    try:
        yield
    finally:
        _stand_in.reset(token)


class EarlyCall:
    """A call of the hook under a job's own request, and what came of it."""

    def __init__(self, task: Any, hook: Hook, request: Context) -> None:
        self.error: Exception | None = None
        self._task, self._request = task, request
        task.request_stack.push(request)
        token = _early_request.set(request)
        try:
            hook(request.id, request.args, request.kwargs)
        except Exception as error:
            self.error = error
        finally:
            _early_request.reset(token)
            task.request_stack.pop()

    def take_effect(self) -> None:
        """The tracer has reached the job. Its request gets what the hook has put there."""
        vars(self._task.request).update(vars(self._request))
        if isinstance(self.error, Retry) and self.error.is_eager:
            try:
                self.error.sig.apply_async()
            except Exception as error:
                raise Reject(error, requeue=False) from error  # As `retry` does.
        if self.error is not None:
            raise self.error


@cache
def intercept_before_start(task: Any, hostname: str) -> None:
    """Two threads may both do this, which does no harm."""
    hook, retry = task.before_start, task.retry

    @wraps(hook)
    def before_start(*call: Any) -> Any:
        stand_in = _stand_in.get()
        if not stand_in or task.request.is_eager:
            return hook(*call)
        _stand_in.set(None)
        return stand_in(hook, *call)

    @wraps(retry)
    def retry_later(*args: Any, **options: Any) -> Any:
        """A retry that was sent now could end before its job is marked as retried."""
        request = _early_request.get()
        if not request or request is not task.request or not options.get("throw", True):
            return retry(*args, **options)
        request.is_eager = True  # Celery then raises Retry with the message, and sends nothing.
        try:
            return retry(*args, **options)
        finally:
            request.is_eager = False

    task.before_start, task.retry = before_start, retry_later
    trace_again(task, hostname)

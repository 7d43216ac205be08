"""Lets a `RetryAfter` send its job back from the code that a task has around its body.

That is its `before_start`, its class's `__call__`, and the decorators above `@throttled`.
"""

from __future__ import annotations

from functools import cache, partial, wraps
from typing import Any

from celery.exceptions import Ignore

from throttle.errors import InvalidRule
from throttle.jobs.batches import has_unclaimed_item
from throttle.jobs.runtime import own_job
from throttle.rules.declarations import ATTRIBUTE, Declaration, body_name
from throttle.rules.retry_after import RetryAfter
from throttle.worker.celery_compat.before_start import has_before_start, intercept_before_start
from throttle.worker.celery_compat.builtins import trace_again
from throttle.worker.celery_compat.wrapping import (
    Function,
    wrap_before_start,
    wrap_call,
    wrap_function,
)


@cache
def catch_retry_after(task: Any, hostname: str) -> None:
    """A task that has no such code stays as it is."""
    declaration = getattr(task.run, ATTRIBUTE)
    catching = partial(_catching, declaration)
    if has_before_start(task):
        intercept_before_start(task, hostname)  # First, since a batch raises a hook's error later.
        wrap_before_start(task, lambda hook: catching(_as_hook(declaration, hook)))
    wrap_call(task, catching)
    if _has_decorator_above(task):
        wrap_function(task, catching)
    trace_again(task, hostname)


def _has_decorator_above(task: Any) -> bool:
    inner = getattr(getattr(task, body_name(task)), "__wrapped__", None)
    return hasattr(inner, ATTRIBUTE)


def _catching(declaration: Declaration, function: Function) -> Function:
    @wraps(function)
    def catching(*args: Any, **kwargs: Any) -> Any:
        if not (job := own_job(declaration)):
            return function(*args, **kwargs)
        job.wrappers += 1
        try:
            return function(*args, **kwargs)
        except RetryAfter as request:
            if has_unclaimed_item():
                raise InvalidRule(
                    f"RetryAfter came too late for this job of {job.task_name}, since its batch "
                    "has run. To keep one job out of a batch, raise it in before_start."
                ) from request
            job.defer(request)
            raise Ignore from request
        finally:
            job.wrappers -= 1

    return catching


def _as_hook(declaration: Declaration, hook: Function) -> Function:
    """A hook that calls the task's function has not begun its job by that."""

    @wraps(hook)
    def before_start(*call: Any) -> Any:
        if not (job := own_job(declaration)):
            return hook(*call)
        with job.in_hook():
            return hook(*call)

    return before_start

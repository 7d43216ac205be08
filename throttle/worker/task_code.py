"""Lets a `RetryAfter` send its job back from the code that a task has around its body.

That is its `before_start`, its class's `__call__`, and the decorators above `@throttled`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial, wraps
from types import MethodType
from typing import Any

from celery.exceptions import Ignore

from throttle.errors import InvalidRule
from throttle.jobs.batches import has_unclaimed_item
from throttle.jobs.runtime import own_job
from throttle.rules.declarations import ATTRIBUTE, Declaration, body_name
from throttle.rules.retry_after import RetryAfter
from throttle.worker.celery_compat.before_start import has_before_start, intercept_before_start
from throttle.worker.celery_compat.builtins import has_own_call, trace_again

Function = Callable[..., Any]


def wrap_function(task: Any, wrap: Callable[[Function], Function]) -> None:
    """Wrap the task's own function, inside what `autoretry_for` has put in front of it."""
    name = body_name(task)
    body = getattr(task, name)
    if isinstance(body, MethodType):
        setattr(task, name, MethodType(wrap(_unbound(body)), body.__self__))
    else:
        setattr(task, name, wrap(body))


def _unbound(method: MethodType) -> Function:
    """If the method is a proxy, as wrapt makes, a call of its `__func__` would skip a decorator."""

    @wraps(method.__func__)
    def function(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    return function


@cache
def catch_retry_after(task: Any, hostname: str) -> None:
    """A task that has no such code stays as it is."""
    declaration = getattr(task.run, ATTRIBUTE)
    catching = partial(_catching, declaration)
    if has_before_start(task):
        intercept_before_start(task, hostname)  # First, since a batch raises a hook's error later.
        task.before_start = catching(_as_hook(declaration, task.before_start))
    if has_own_call(task):
        type(task).__call__ = catching(type(task).__call__)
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

"""Wraps the parts of a task that Celery's tracer calls. Follow that with `trace_again`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import MethodType
from typing import Any

from celery import Task

from throttle.rules.declarations import body_name

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]


def wrap_before_start(task: Any, wrap: Wrap) -> None:
    task.before_start = wrap(task.before_start)


def wrap_call(task: Any, wrap: Wrap) -> None:
    """Wrap its class's `__call__`, unless that is Celery's."""
    if type(task).__call__ is not Task.__call__:
        type(task).__call__ = wrap(type(task).__call__)


def wrap_function(task: Any, wrap: Wrap) -> None:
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

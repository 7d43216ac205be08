"""Replaces the bodies of tasks, such as some of those that Celery gives every app."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.app.trace import build_tracer


def wrap_body(app: Any, name: str, wrapper: Callable[..., Any], hostname: str) -> None:
    """Have `wrapper` called with the task, its own body and the arguments. It is done only once."""
    task = app.tasks[name]
    if not isinstance(task.run, partial):
        task.run = partial(wrapper, task, task.run)
        trace_again(task, hostname)


def trace_again(task: Any, hostname: str) -> None:
    """A spawned process has built the task's tracer already, around the old body."""
    if task.__trace__:
        task.__trace__ = build_tracer(task.name, task, task.app.loader, hostname, app=task.app)

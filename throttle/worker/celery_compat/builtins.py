"""Replaces the bodies of tasks, such as some of those that Celery gives every app."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.app import trace


def wrap_body(app: Any, name: str, wrapper: Callable[..., Any], hostname: str) -> None:
    """Have `wrapper` called with the task, its own body and the arguments. It is done only once."""
    task = app.tasks[name]
    if not isinstance(task.run, partial):
        task.run = partial(wrapper, task, task.run)
        trace_again(task, hostname)


def trace_again(task: Any, hostname: str) -> None:
    """A tracer that has been built already keeps the task's old body and hooks."""
    if task.__trace__:
        build = trace.build_tracer  # Looked up now, since Sentry replaces it.
        task.__trace__ = build(task.name, task, task.app.loader, hostname, app=task.app)

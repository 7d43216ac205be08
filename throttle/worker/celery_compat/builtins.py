"""Replaces the bodies of some of the tasks that Celery gives every app."""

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
        if task.__trace__:  # A spawned process has built it already, around the old body.
            task.__trace__ = build_tracer(name, task, app.loader, hostname, app=app)

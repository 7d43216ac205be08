"""What a worker checks before it starts, so that no `@throttled` silently limits nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import FunctionType
from typing import Any

from throttle.errors import InvalidRule
from throttle.jobs.runtime import declarations
from throttle.rules.configured import check_settings
from throttle.rules.declarations import ATTRIBUTE, body_name, throttled_tasks
from throttle.settings import misspelt_settings, read_settings
from throttle.worker.celery_compat.strategies import has_own_strategy


def check(app: Any) -> list[str]:
    """Return warnings about the app's tasks and settings, or raise InvalidRule."""
    _refuse_hidden_rules(app.tasks)
    warnings = misspelt_settings(app) + check_settings(app)
    if throttled := throttled_tasks(app.tasks):
        read_settings(app)
    for name in throttled:
        if has_own_strategy(app.tasks[name]):
            raise InvalidRule(
                f"{name} has a Strategy of its own, as with base=Batches, so @throttled cannot "
                "tell when it starts. Use batch=Batch(...) in its place. Or remove @throttled or "
                "its entry in throttle_rules, and call Throttler.acquire inside the task."
            )
    return warnings + _unused_rules(app.tasks)


def _unused_rules(tasks: Mapping[str, Any]) -> list[str]:
    """Return a warning for each. It may be on another app's task, or on a base class."""
    used = {getattr(task.run, ATTRIBUTE, None) for task in tasks.values()}
    return sorted(
        f"{each.owner} is @throttled but is no task of this app, so each call of it waits for its "
        "permits in its caller's pool slot. Put @throttled right below @app.task, so that its jobs "
        "wait in the store."
        for each in set(declarations) - used
    )


def _refuse_hidden_rules(tasks: Mapping[str, Any]) -> None:
    """Raise if a task wraps a throttled function without `functools.wraps`."""
    declared = {name: getattr(task.run, ATTRIBUTE, None) for name, task in tasks.items()}
    for name, task in tasks.items():
        if declared[name]:
            continue
        for function in _enclosed(getattr(task, body_name(task))):
            hidden = getattr(function, ATTRIBUTE, None)
            if hidden and hidden not in declared.values():  # One task may call another's function.
                raise InvalidRule(
                    f"A decorator on {name} hides the @throttled of {hidden.owner}, so it would "
                    "run unthrottled. Put @throttled right below @app.task, or have that "
                    "decorator use functools.wraps."
                )


def _enclosed(run: Any) -> Iterator[FunctionType]:
    """Yield a function and all those in its closure, where a decorator keeps what it wraps."""
    pending, seen = [getattr(run, "__func__", run)], set()
    while pending:
        function = pending.pop()
        if type(function) is FunctionType and function not in seen:  # This evaluates no proxy.
            seen.add(function)
            yield function
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # An empty cell.
                    pending.append(cell.cell_contents)

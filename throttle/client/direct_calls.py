"""A call of a throttled function that is no job's own. Inside a worker, it takes its permits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

from celery import Task, current_task

from throttle.client.acquire import Acquisition, Callers, is_held
from throttle.rules.declarations import ATTRIBUTE, Declaration, ThrottledTask, throttled_task
from throttle.rules.demands import pool_of, with_key
from throttle.rules.keys import to_key
from throttle.rules.kinds import Rule
from throttle.settings import read_settings
from throttle.shards.routing import Router

LONGEST_WAIT = 60.0


class Site(NamedTuple):
    """Where in a worker a call is made."""

    app: Any
    may_wait: bool  # Not on the worker's own threads, which all of its tasks depend on.
    headers: Mapping[str, Any] = {}  # Of the task that makes the call.


_find_site: Callable[[], Site | None] | None = None
_paid_for: ContextVar[list[Declaration] | None] = ContextVar("throttle_paid_for", default=None)


def locate_calls(find_site: Callable[[], Site | None]) -> None:
    """This process is a worker's. `find_site` gives None for a call that is outside it."""
    global _find_site
    _find_site = find_site


def current_site() -> Site | None:
    return _find_site() if _find_site else None


class CallPermits(Acquisition):
    """The permits for one call of a task's function, under the names that its jobs use."""

    def __init__(
        self,
        site: Site,
        task: ThrottledTask,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        timeout: float,
    ) -> None:
        demands = task.examine(args, kwargs, site.headers)[0]
        held = [each for each in demands if is_held(each)]
        demands = [each for each in demands if each not in held]
        if pool := pool_of(held):
            demands = with_key(demands, to_key(pool.chosen))  # That of the permit which it has.
        self._named = [x for x in task.rules if not any(x[1] is each.rule for each in held)]
        rules = [rule for _, rule in self._named]
        super().__init__(callers_of(site.app), rules, demands, timeout, False, task.name)
        self._demands_at = lambda cost: task.examine(args, kwargs, site.headers, cost)[0]

    def _name_of(self, rule: Rule) -> str | None:
        if rule.name:
            return super()._name_of(rule)
        return next((name for name, own in self._named if own == rule), None)


def call_directly(
    declaration: Declaration,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    if (paid := _paid_for.get()) and paid[0] is declaration:
        paid.clear()
        return function(*args, **kwargs)
    if not (site := current_site()):
        return function(*args, **kwargs)
    task, own_args = _task_of(site.app, declaration, args)
    with CallPermits(site, task, own_args, kwargs, LONGEST_WAIT if site.may_wait else 0):
        return function(*args, **kwargs)


@contextmanager
def paid_for(declaration: Declaration) -> Iterator[None]:
    """The first call of this function in the block has its permits already."""
    token = _paid_for.set([declaration])
    try:
        yield
    finally:
        _paid_for.reset(token)


@cache
def callers_of(app: Any) -> Callers:
    settings = read_settings(app)
    return Callers(Router(settings.stores(), settings.lease), settings.lease, settings.host)


def _task_of(
    app: Any, declaration: Declaration, args: Sequence[Any]
) -> tuple[ThrottledTask, Sequence[Any]]:
    """Return the task whose limits the function has, and the arguments as a job's would be.

    One that is no task's, such as the `run` of a base class, stands in for a task of its own name.
    """
    likely = [each for each in (*args[:1], current_task) if isinstance(each, Task)]
    for task in (*likely, *app.tasks.values()):
        if getattr(task.run, ATTRIBUTE, None) is declaration and (found := throttled_task(task)):
            return found, args[1:] if args and isinstance(args[0], Task) else args
    return ThrottledTask(declaration.owner, declaration, bound=False), args

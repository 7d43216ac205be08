"""`@throttled`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, NoReturn, TypeVar, cast

from celery import Task
from celery.local import Proxy
from celery.signals import worker_init, worker_process_init
from celery.utils.imports import symbol_by_name

from throttle.errors import InvalidRule
from throttle.rules.batch import Batch, check_parameters, to_batch
from throttle.rules.declarations import ATTRIBUTE, Declaration
from throttle.rules.kinds import Rule
from throttle.rules.names import adopt
from throttle.rules.selectors import Selector, compile_selector, compile_single
from throttle.rules.task_options import MOST_RULES, TaskOptions, to_rules
from throttle.rules.unique import Unique, to_unique

F = TypeVar("F", bound=Callable[..., Any])


def throttled(
    *rules: Rule | str,
    fair_by: Selector | None = None,
    weight: Selector | None = None,
    unique: Unique | Selector | bool | None = None,
    batch: Batch | None = None,
    **misplaced: NoReturn,
) -> Callable[[F], F]:
    """Start this task's jobs only when all the rules allow it, over all workers.

    Put it below `@app.task`, or into the setting `throttle_rules`. A string is a LeakyBucket. Jobs
    take turns by their `fair_by` value, in proportion to their `weight`. Waiting jobs with the same
    `unique` value merge into one. With a `batch`, several jobs start as one call. These options
    need no rule.
    """
    for option in misplaced:
        raise InvalidRule(
            f"@throttled takes rules, fair_by=, weight=, unique= and batch=, not {option}=. Other "
            'options belong to a rule, as in @throttled(TokenBucket("1/s", burst=5, key="user")).'
        )
    if weight is not None and fair_by is None:
        raise InvalidRule("weight= shares the turns among fair_by= values. Add fair_by=.")
    options = TaskOptions(
        rules=to_rules(rules) if rules else (),
        fair_by=None if fair_by is None else compile_selector(fair_by, "fair_by"),
        weight=None if weight is None else compile_single(weight, "weight"),
        unique=to_unique(unique),
        batch=to_batch(batch),
    )
    if options == TaskOptions():
        raise InvalidRule(
            f'Give from 1 to {MOST_RULES} rules, such as "100/s", or an option such as fair_by=.'
        )
    return Decorator(options)


@dataclass(frozen=True)
class Decorator:
    """What `throttled` returns."""

    options: TaskOptions

    def __call__(self, function: F) -> F:
        if issubclass(type(function), Proxy | Task):  # `isinstance` would evaluate a proxy.
            raise InvalidRule("@throttled stands above @app.task. Swap the two lines.")
        if isinstance(function, type) or not callable(function):
            raise InvalidRule("@throttled goes on a task's function, or on a task class's run().")
        if iscoroutinefunction(function):
            raise InvalidRule(
                f"{function.__name__} is async, and Celery awaits nothing. Put @throttled on a "
                "plain function that runs it, or above the decorator that does."
            )
        if hasattr(function, ATTRIBUTE):
            raise InvalidRule(f"{function.__name__} is @throttled twice. Put all rules in one.")
        declaration = Declaration(function, self.options, self.options)
        if self.options.batch:
            check_parameters(declaration.signature, declaration.owner)
        for rule in self.options.rules:
            adopt(rule, declaration.owner)
        return wrap(function, declaration)


def wrap(function: F, declaration: Declaration) -> F:
    """Return a function that calls this one under the permits of its job, or of its own."""
    # Keep `import throttle` light.
    from throttle.client.direct_calls import call_directly
    from throttle.jobs.batches import in_batches
    from throttle.jobs.runtime import declarations, own_job, run_body

    declarations.add(declaration)
    of_job = in_batches(function, declaration) if declaration.decorated.batch else function

    def with_own_permits(*args: Any, **kwargs: Any) -> Any:
        return call_directly(declaration, of_job, args, kwargs)

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not (job := own_job(declaration)):
            return call_directly(declaration, of_job, args, kwargs)
        # A job's grant is for one call, and a decorator that retries makes more.
        body = with_own_permits if job.has_begun else of_job
        return run_body(job, declaration, body, args, kwargs)

    # Celery checks a call's arguments against the signature, and does not follow __wrapped__.
    vars(run).update({ATTRIBUTE: declaration, "__signature__": declaration.signature})
    return cast("F", run)


def _add_step(sender: Any, **_: Any) -> None:
    sender.app.steps["consumer"].add("throttle.worker.calls_step:Calls")


def _enter_pool_process(sender: Any, **_: Any) -> None:
    symbol_by_name("throttle.worker.calls_step:enter_pool_process")(hostname=sender)


# So that a throttled function knows when it is called inside a worker.
worker_init.connect(_add_step, weak=False, dispatch_uid="throttle.calls")
worker_process_init.connect(_enter_pool_process, weak=False, dispatch_uid="throttle.calls")

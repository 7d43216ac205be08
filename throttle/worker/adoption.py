"""Prepares a worker's throttled tasks. Those of the settings then behave as decorated ones do."""

from __future__ import annotations

import logging
import pickle
from functools import partial
from typing import Any

from throttle.client.connection import Connection
from throttle.client.control import Control
from throttle.decorator import wrap
from throttle.errors import InvalidRule
from throttle.rules.configured import rate_limit_name, to_rate
from throttle.rules.declarations import (
    ATTRIBUTE,
    Declaration,
    body_name,
    declaration_of,
    fix_declaration,
)
from throttle.rules.kinds import Rule, spec_of
from throttle.worker.celery_compat.builtins import trace_again
from throttle.worker.celery_compat.commands import take_rate_limit_command
from throttle.worker.celery_compat.pool import assigned_settings, is_spawned
from throttle.worker.celery_compat.rate_limits import lift_rate_limit
from throttle.worker.celery_compat.wrapping import wrap_function
from throttle.worker.task_code import catch_retry_after

logger = logging.getLogger("throttle")


def adopt_in_worker(consumer: Any) -> None:
    """Call this before the pool starts."""
    app = consumer.app
    if is_spawned(consumer):
        _require_picklable(app)
    adopt_tasks(app, consumer.hostname)
    if any(map(_rate_limit_rule, app.tasks.values())):
        consumer.reset_rate_limits()
        control = Control(Connection(app), f"rate_limit via {consumer.hostname}")
        take_rate_limit_command(consumer, partial(_override, app, control))


def adopt_tasks(app: Any, hostname: str) -> None:
    """It may be repeated, as when tasks have been loaded again."""
    for task in list(app.tasks.values()):
        declaration = fix_declaration(task)
        if declaration and not hasattr(task.run, ATTRIBUTE):
            _decorate(task, declaration)
            trace_again(task, hostname)
        if declaration:
            catch_retry_after(task, hostname)
        if _rate_limit_rule(task):
            lift_rate_limit(task)  # Or each worker would keep to it, whatever an override says.


def _require_picklable(app: Any) -> None:
    """A spawned process gets all that was assigned to `app.conf` as a pickle."""
    try:
        pickle.dumps(assigned_settings(app).get("throttle_rules"))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidRule(
            f"This pool spawns its processes, so Celery must pickle throttle_rules: {error}. Use "
            "named functions for lambdas, or load the setting with config_from_object."
        ) from None


def _decorate(task: Any, declaration: Declaration) -> None:
    wrap_function(task, lambda function: wrap(function, declaration))
    if body_name(task) != "run":
        setattr(task.run, ATTRIBUTE, declaration)


def _rate_limit_rule(task: Any) -> Rule | None:
    declaration, name = declaration_of(task), rate_limit_name(task.name)
    return next((x for x in declaration.rules if x.name == name), None) if declaration else None


def _override(app: Any, control: Control, task: str, rate_limit: object) -> str | None:
    """Carry out Celery's command `rate_limit` for all workers, if the task's is shared."""
    if not (rule := _rate_limit_rule(app.tasks[task]) if task in app.tasks else None):
        return None
    declared = spec_of(rule).limit
    limit = declared.resized(to_rate(rate_limit))
    if limit == declared:
        control.clear_override(rule.name)
    else:
        control.override(rule.name, to_rate(rate_limit))
    logger.info("New rate limit for tasks of type %s, over all workers: %s.", task, limit)
    return f"new rate limit set successfully: {limit} over all workers"

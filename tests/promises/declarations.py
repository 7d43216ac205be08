"""From a scenario's `Code` to the real rules and tasks."""

from celery import Celery

import throttle
from tests.promises.scenarios import POOL, RATE_LIMIT, SECOND_LIMIT
from tests.support.world import make_plan
from throttle.rules import names

SECOND_RULE = "second"


def rate_of(limit):
    return limit.count if limit.kind == "Concurrency" else f"{limit.count}/{limit.period}s"


def size_of(limit):
    """As `sized_by` and `during` take it."""
    return (rate_of(limit), limit.burst) if limit.burst else rate_of(limit)


def plain_rule(limit, **options):
    if limit.burst:
        options["burst"] = limit.burst
    if limit.kind != "Concurrency":
        options["margin"] = 0
    return getattr(throttle, limit.kind)(rate_of(limit), **options)


def make_rule(code):
    names._named.clear()  # Each version of the code stands for another process.
    keys = {"user": lambda user: user, "lower": lambda user: user.lower(), "host": throttle.Host()}
    keys["pool"] = throttle.AnyOf(*POOL, in_order=code.in_order)
    options = {"name": code.name, "cost": "cost", "enforce": code.enforce}
    if code.key:
        options["key"] = keys[code.key]
    if code.plans:
        sizes = {plan: size_of(code.limit.resized(count)) for plan, count in code.plans}
        options["sized_by"] = lambda plan: sizes.get(plan)
    if code.anns_count:
        options["limits"] = {code.key_of("Ann"): size_of(code.limit.resized(code.anns_count))}
    if code.during:
        entry = "paused" if code.during == "paused" else size_of(code.limit.resized(code.during))
        options["during"] = {"1-1 * * * *": entry}
    if code.max_waiting:
        options |= {"max_waiting": code.max_waiting, "overflow": code.overflow}
    for name in "warm_up", "adapt", "reserve":
        if getattr(code, name):
            options[name] = getattr(code, name)
    return plain_rule(code.limit, **options)


def make_tasks(code):
    rules, options = [make_rule(code)], {}
    if code.has_second_rule:
        rules.append(plain_rule(SECOND_LIMIT, name=SECOND_RULE))
    if code.fair_by:
        options["fair_by"] = "user"
    if code.weight:
        options["weight"] = lambda user: 3 if user == "Ann" else 1
    if code.keep:
        options["unique"] = throttle.Unique(
            "record", keep=code.keep, quiet=code.quiet, within=code.within, until=code.until
        )
    app = Celery(set_as_current=False)
    if code.is_in_settings:
        app.conf.throttle_rules = {"*": throttle.throttled(*rules, **options)}
        rules, options = [], {}
    if code.has_rate_limit:
        app.conf.throttle_rate_limits = True
        options["rate_limit"] = f"{RATE_LIMIT.rate:g}/s"
    if code.batch:
        options["batch"] = throttle.Batch(code.batch, within=code.batch_within)
    return {task: make_plan(task, *rules, app=app, **options) for task in code.tasks}

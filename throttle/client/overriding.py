"""What an override will really do, where that is not just to put its limit in force."""

from __future__ import annotations

from collections.abc import Iterator

from throttle.client.forecasts import Forecaster
from throttle.client.inspect import Inspector
from throttle.client.targets import ALL, Directory, Target
from throttle.formatting import LIMIT_SOURCES, counted, key_limits_text, quota_text


def too_small(
    known: Directory, target: Target, limit: str | int, burst: float | None, key: object
) -> list[str]:
    """Say so if jobs would cost more than this limit ever has room for."""
    scope, declared = known.select_rule(target, key)
    new = declared.plain().resized(limit, burst)
    room = new.largest_cost - (declared.reserve or 0)
    costs = [known.cost_of(task, scope.name) for task in known.tasks_of(scope.name)]
    is_too_small = any(cost is not None and cost > room for cost in costs)
    if not is_too_small and (None in costs or not costs):  # Go by the jobs so far.
        end = Forecaster(known).of_target(known.select(scope.name, key), 1, new)
        is_too_small = (end.reason, end.rule) == ("too costly", scope.name)
    warning = f"Jobs cost more than {new} has room for, so they will wait until the override ends."
    return [warning] if is_too_small else []


def caveats(inspector: Inspector, name: str, key: object) -> Iterator[str]:
    """Say why an override that has been set is not what these jobs now get."""
    [rule] = inspector.status(name)
    own = rule if key is ALL else inspector.key_status(name, key)
    if not rule.enforced:
        yield f"{name} is not enforced, so this holds no job until it is."
    elif own.limit_source in ("adapted", "warm-up"):
        yield f"That is its ceiling. In force is {own.limit}, {LIMIT_SOURCES[own.limit_source]}."
    elif key is ALL and rule.key_limits:
        yield f"That is each key's ceiling, and {key_limits_text(**vars(rule.key_limits))}."
    elif key is ALL and rule.keyed and rule.adaptive:
        yield "That is each key's ceiling, under which it adapts to the downstream."
    if own.paused:
        yield "It is paused, so no job starts for now."
    if own.quota:
        yield f"Less is allowed, since {quota_text(**vars(own.quota))}."
    if key is ALL and rule.key_overrides:
        yield f"It does not apply to {counted(rule.key_overrides, 'key')} with another override."

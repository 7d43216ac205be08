"""`Throttler.explain`: what blocks a job now, and the forecast of its start."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from throttle.client.forecasts import RATE_LIMIT, Forecaster, moment, rule_of
from throttle.client.targets import Directory
from throttle.forecast.backlog import Estimate
from throttle.store.admin.pauses import read_pause
from throttle.store.admin.snapshots import Explanation, PauseStatus
from throttle.store.admin.statuses import limit_in_force
from throttle.store.admin.survey import Focus
from throttle.store.wire.jobs import id_token
from throttle.store.wire.tokens import ALL, from_token, to_text


def explain(read_directory: Callable[[], Directory], task_id: str) -> Explanation | None:
    fields = {"task_id": id_token(task_id)}
    for _ in range(2):  # The job may arrive in a new lane, or leave, between these reads.
        known = read_directory()
        layout = known.layout
        answers = (store.call("explain", fields)[0] for store in layout.answering())
        found: dict[str, Any] = next(filter(None, answers), {})
        if not found:
            layout.require()
            return None
        focus = Focus(found["lane"], found["line"], found["place"])
        forecaster = Forecaster(known)
        if forecast := forecaster.of_job(focus, found["turn"]):
            break
    (wait, limiter, no_start), now = forecast or (Estimate(None), 0.0)
    if wait is not None:
        wait = max(wait, found.get("least_wait", 0) / 1e6)
    task, queue = to_text(found["task"]), to_text(found["queue"])
    blocker = found.get("blocker", {})
    rule, key = blocker.get("rule") and to_text(blocker["rule"]), blocker.get("key", ALL)
    if blocker.get("why", "limit") != "limit":
        reason = blocker["why"]
        if reason == "singleton" and wait is not None:
            wait, no_start = None, reason
    elif found["age"] < 0:
        reason, rule, key = "countdown", None, ALL
    elif not (blocker or known.rate_limit_of(task)) and forecaster.is_rate_limited(task, queue):
        reason, wait, no_start = "rate limit", None, "unknown rate limit"
    elif limiter and rule_of(limiter):
        reason, rule, key = "limit", limiter.rule, limiter.key
    elif blocker and not limiter:
        reason = "limit"
    elif (limiter and limiter.rule == RATE_LIMIT) or forecaster.is_rate_limited(task, queue):
        reason, rule, key = "rate limit", None, ALL
    else:
        reason, rule, key = "no worker" if no_start else "no slot", None, ALL
    pause = None
    if held_by := found.get("pause"):
        pause = known.hiding.of_pause(to_text(held_by.get("rule", "")), read_pause(held_by))
    rules = (name for lane in known.lanes if lane.id == focus.lane for name, _ in lane.rules)
    if moving := next(filter(layout.map.is_moving, rules), None):
        reason, rule, key, wait, no_start = "paused", moving, ALL, None, "paused"
        pause = PauseStatus(True, None, None, None, by="migrate", reason="moving to another shard")
    if rule and (known.is_per_host(rule) or known.pool_of(rule)):
        key = ALL  # It gets one only as it starts.
    declared = None if known.pool_of(rule or "") else known.limits.get(rule or "")
    limit = source = quota = None
    if declared:
        limit, source, quota = limit_in_force(layout.of_limiter(rule, key), rule, declared, key)
    return Explanation(
        task_id=task_id,
        task=task,
        queue=queue,
        reason=reason,
        rule=rule,
        keyed=key != ALL,
        key=None if key == ALL else known.hiding.shown(rule, from_token(key)),
        place=found["place"],
        waited=max(0, found["age"]) / 1e6,
        workers=found["workers"],
        starts_in=wait,
        starts_at=None if wait is None else moment(now + wait),
        no_start_reason=no_start,
        limit=limit,
        limit_source=source,
        quota=quota,
        pause=pause,
    )

"""The end of a backlog. A few keys that are stuck do not hide when the others will be done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from throttle.forecast.backlog import Estimate, Limiter, Line

Cause = tuple[Limiter, str]  # One key's limiter, and the reason of an estimate.


class Ending(NamedTuple):
    estimate: Estimate
    stuck: dict[Cause, float]  # The jobs that it leaves out.


def ending(wanted: Sequence[Line], estimate: Callable[[Sequence[Line]], Estimate]) -> Ending:
    stuck: dict[Cause, float] = defaultdict(float)
    rest = []
    for line in wanted:
        if cause := stuck_on(line):
            stuck[cause] += line.jobs * line.copies
        else:
            rest.append(line)
    found = estimate(rest or wanted)
    failing = next(filter(None, map(_failing, rest or wanted)), None)
    if failing and found.seconds is not None:
        found = Estimate(None, failing, "failing")
    if wanted and found.seconds is not None and all(line.is_locked_out for line in wanted):
        found = Estimate(None, None, "singleton")
    return Ending(found, stuck if rest else {})


def stuck_on(line: Line) -> Cause | None:
    """Return the key that alone keeps a line from ending, and why."""
    if line.stranded:
        return None
    if line.paused_until == inf:
        return (line.paused_key, "paused") if line.paused_key else None
    for limiter, costs, _ in line.demands:
        if limiter.is_failing and limiter.has_key:
            return limiter, "failing"
        if limiter.own_overrides and limiter.is_enforced:
            limit, ends = limiter.overrides[0]
            if ends == inf and max(costs) > limit.largest_cost:
                return limiter, "too costly"
    return None


def _failing(line: Line) -> Limiter | None:
    for limiter, _, _ in line.demands:
        if all(each.is_failing for each in limiter.members.values() or [limiter]):
            return limiter
    return None

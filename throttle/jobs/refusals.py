"""Remembers which limiters a RetryAfter has been passed on to, as it rises through blocks.

The downstream that refused is the one of the innermost block, so the blocks and the job around that
keep their other rules going, unless `rule=` names them. The note is on the error itself, since it
may be raised again in another thread.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

from throttle.rules.demands import Demand
from throttle.rules.kinds import spec_of
from throttle.rules.retry_after import RetryAfter

_NOTE = "_passed_on"


def note_refused(error: RetryAfter, demands: Sequence[Demand]) -> None:
    vars(error)[_NOTE] = time.monotonic(), demands


def refused_inside(error: RetryAfter, since: float) -> Sequence[Demand]:
    """Return what a block has passed the error on to. An older note is of an earlier raise."""
    noted_at, demands = vars(error).get(_NOTE, (since, ()))
    return demands if noted_at >= since else ()


def chosen_by_default(demands: Sequence[Demand]) -> Sequence[Demand]:
    """Return those that a RetryAfter with no `rule=` is for, as limits/feedback.lua chooses."""
    demands = [each for each in demands if spec_of(each.rule).pool] or demands
    adaptive = [each for each in demands if spec_of(each.rule).adapt]
    return [each for each in adaptive if spec_of(each.rule).key] or adaptive or demands


def same_limiter(one: Demand, other: Demand) -> bool:
    if one.pool or other.pool:  # Its key may turn out to be the other's.
        return one.name == other.name and spec_of(one.rule).pool == spec_of(other.rule).pool
    return _limiter(one) == _limiter(other)


def _limiter(demand: Demand) -> tuple[object, ...]:
    spec = spec_of(demand.rule)
    return demand.name, demand.key, not (spec.key or spec.pool), spec.per_host

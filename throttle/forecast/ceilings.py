"""A limiter's limit at each time to come.

The store knows only the present one, in limits/effective.lua. The two must agree, so both pass the
table in tests/store/test_ceilings.py. A new source of limits needs a row there.
"""

from __future__ import annotations

from functools import lru_cache
from math import inf
from typing import NamedTuple

from throttle.forecast.backlog import Limiter
from throttle.rules.limits import Limit
from throttle.rules.schedules import phase_at

COLDEST = 0.1
WARM_UP_STEPS = 16

_phase_at = lru_cache(maxsize=4096)(phase_at)


class Stretch(NamedTuple):
    """A time in which the limit stays as it is."""

    until: float
    ceiling: Limit | None  # None is no limit.
    share: float = 1  # How much of the ceiling is in force.
    is_paused: bool = False


def possible(limiter: Limiter) -> list[Limit]:
    """Return every ceiling that the limiter may come to have."""
    base = [limiter.own] if limiter.own else limiter.declared.ceilings()
    return [*(limit for limit, _ in limiter.overrides), *base]


def stretch_at(limiter: Limiter, now: float, time: float) -> Stretch:
    """Return the stretch that holds `time`, which counts from `now`, a Unix time."""
    ceiling: Limit | None = limiter.declared
    until, warm_since = inf, limiter.warm_since
    if during := limiter.declared.during:
        crons = tuple(cron for cron, _ in during)
        minute = int((now + time + 1e-4) // 60) * 60 * 10**6
        phase = _phase_at(minute, crons, limiter.declared.during_tz or "UTC")
        until = phase.end / 1e6 - now
        if phase.entry is not None and not (ceiling := during[phase.entry][1]):
            return Stretch(until, None, is_paused=True)
        if phase.previous is not None and not during[phase.previous][1]:
            warm_since = max(phase.start / 1e6 - now, -inf if warm_since is None else warm_since)
    ceiling = limiter.own or ceiling
    for limit, ends in limiter.overrides:
        if ends > time:
            ceiling, until = limit, min(until, ends)
            break
    if not ceiling or ceiling.unlimited or not limiter.is_enforced:
        return Stretch(until, None)

    share, length = 1.0, limiter.declared.warm_up
    if length and warm_since is not None and time < warm_since + length - 1e-6:
        step = max(0, int((time - warm_since) / length * WARM_UP_STEPS + 1e-6))
        until = min(until, warm_since + length * (step + 1) / WARM_UP_STEPS)
        share = COLDEST + (1 - COLDEST) * (step + 0.5) / WARM_UP_STEPS
    if limiter.adapted is not None:
        share = min(share, limiter.adapted * (ceiling.period or 1) / ceiling.count)
    return Stretch(until, ceiling, share)

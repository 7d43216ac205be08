"""Turns a line of jobs that start in batches into a line of starts."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, inf

from throttle.forecast.backlog import Line, Load
from throttle.forecast.ceilings import stretch_at
from throttle.forecast.meters import filled


def as_starts(line: Line, now: float) -> Line:
    if not (batch := line.batch):
        return line
    summed = [each for each in line.demands if each.limiter.rule in batch.summed and each.cost]
    size = min([batch.size, *(_most_jobs(each, now) for each in summed)])
    starts = max(1, ceil(line.jobs / size - 1e-9))

    def cost(demand: Load) -> float:
        if demand.limiter.rule not in batch.summed:
            return 1.0
        # Only a token bucket lets the last batch start the sooner for being smaller.
        is_even = demand.limiter.declared.kind == "token_bucket"
        whole = demand.cost * (line.jobs / starts if is_even else min(size, line.jobs))
        return float(f"{whole:.12g}")  # Or 11 shares of 50 would outgrow a burst of 50.

    demands = [each._replace(costs=(cost(each),)) for each in line.demands]
    return replace(line, jobs=starts, demands=demands, batch=None)


def _most_jobs(demand: Load, now: float) -> float:
    """Return how many jobs a batch has on average, if it ends where it would outgrow a limit."""
    limiter = demand.limiter
    limits = [stretch_at(x, now, 0).ceiling for x in limiter.members.values() or [limiter]]
    room = max(limit.largest_cost if limit else inf for limit in limits)
    room -= limiter.declared.reserve or 0
    return inf if room == inf else max(1.0, filled(room, demand.costs, 1) / demand.cost)

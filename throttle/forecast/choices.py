"""Lines whose jobs may take any one of several keys, under `Host()` or `AnyOf`."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from math import inf

from throttle.forecast.backlog import Choice, Limiter, Line, Load
from throttle.forecast.ceilings import stretch_at
from throttle.forecast.flows import in_bins

MOST_WAYS = 6


def ways_of(lines: Collection[Line], now: float) -> dict[Line, list[Line]]:
    """Return the ways that each line's jobs can go: a line for each key, or the line itself.

    One key stands for those that are like it, and takes its share of their jobs.
    """
    choices = [_opened(line, choice) for line in lines for choice in line.choices]
    pools = dict.fromkeys(x.limiter for line in lines for x in line.demands if x.limiter.members)
    traits: dict[str, tuple[Hashable, list[float]]] = {}
    for key in sorted({key for choice in choices for key in choice.keys}):
        pauses = [choice.keys.get(key, inf) for choice in choices]
        sizes = [x for pool in pools if key in pool.members for x in _sizes(pool.members[key], now)]
        is_open = tuple(pause < inf for pause in pauses)
        traits[key] = is_open, [*sizes, *(1 + pause for pause in pauses)]
    bins = [sorted(keys, key=lambda key: traits[key][1]) for keys in in_bins(traits, MOST_WAYS)]
    counts = {keys[len(keys) // 2]: len(keys) for keys in bins}

    def ways(line: Line) -> list[Line]:
        found = [line]
        for choice in (_opened(line, each) for each in line.choices):
            keys = [key for key in counts if key in choice.keys]
            found = [_under(way, choice, key, counts[key]) for way in found for key in keys]
        return found

    return {line: ways(line) for line in lines}


def _opened(line: Line, choice: Choice) -> Choice:
    """Keep those keys under which a line's jobs get done, or else those where they are tried."""
    keys = {key: until for key, until in choice.keys.items() if until < inf}
    pools = (each.limiter for each in line.demands if each.limiter.rule in choice.rules)
    failing = {key for pool in pools for key, each in pool.members.items() if each.is_failing}
    return choice._replace(keys={key: keys[key] for key in keys if key not in failing} or keys)


def _sizes(limiter: Limiter, now: float) -> tuple[float, float, float]:
    """Return its pace, for how long that holds, and how long it takes to be free of its past."""
    until, limit, share, _ = stretch_at(limiter, now, 0)
    pace = share * (limit.per_second or limit.count) if limit else inf
    return pace, 1 + until, 1 + limiter.spent / pace


def _under(line: Line, choice: Choice, key: str, count: int) -> Line:
    demands = [
        Load(each.limiter.members[key], each.costs, each.lines / count)
        if each.limiter.members and each.limiter.rule in choice.rules
        else each
        for each in line.demands
    ]
    way = replace(line, demands=demands, paused_until=max(line.paused_until, choice.keys[key]))
    if line.group is None:  # The ways share the turn of each of its copies.
        way.group, way.weight = line, line.weight * line.copies
    return way

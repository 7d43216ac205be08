"""Lines whose jobs may take any one of several keys, as under `Host()`."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from math import inf

from throttle.forecast.backlog import Limiter, Line, Load
from throttle.forecast.ceilings import stretch_at
from throttle.forecast.flows import in_bins

MOST_WAYS = 6


def ways_of(lines: Iterable[Line], now: float) -> dict[Line, list[Line]]:
    """Return the ways that each line's jobs can go: a line for each key, or the line itself.

    One key stands for those that are like it, and takes its share of their jobs.
    """
    ways = {line: [line] for line in lines}
    choosing = {line: _open_keys(line) for line in ways if line.choices}
    pools = dict.fromkeys(x.limiter for line in choosing for x in line.demands if x.limiter.members)
    traits: dict[str, tuple[Hashable, list[float]]] = {}
    for key in sorted({key for keys in choosing.values() for key in keys}):
        pauses = [keys.get(key, inf) for keys in choosing.values()]
        sizes = [x for pool in pools if key in pool.members for x in _sizes(pool.members[key], now)]
        is_open = tuple(pause < inf for pause in pauses)
        traits[key] = is_open, [*sizes, *(1 + pause for pause in pauses)]
    bins = [sorted(keys, key=lambda key: traits[key][1]) for keys in in_bins(traits, MOST_WAYS)]
    counts = {keys[len(keys) // 2]: len(keys) for keys in bins}
    for line, own in choosing.items():
        ways[line] = [_under(line, key, count) for key, count in counts.items() if key in own]
    return ways


def _open_keys(line: Line) -> dict[str, float]:
    """Return those of a line's choices under which its jobs get done, or else are tried."""
    keys = {key: until for key, until in line.choices.items() if until < inf}
    members = (each for demand in line.demands for each in demand.limiter.members.values())
    failing = {each.key for each in members if each.is_failing}
    return {key: keys[key] for key in keys if key not in failing} or keys


def _sizes(limiter: Limiter, now: float) -> tuple[float, float, float]:
    """Return its pace, for how long that holds, and how long it takes to be free of its past."""
    until, limit, share, _ = stretch_at(limiter, now, 0)
    pace = share * (limit.per_second or limit.count) if limit else inf
    return pace, 1 + until, 1 + limiter.spent / pace


def _under(line: Line, key: str, count: int) -> Line:
    demands = [
        Load(each.limiter.members[key], each.costs, each.lines / count)
        if each.limiter.members
        else each
        for each in line.demands
    ]
    way = replace(line, demands=demands, paused_until=max(line.paused_until, line.choices[key]))
    if line.group is None:  # The ways share the turn of each of its copies.
        way.group, way.weight = line, line.weight * line.copies
    return way

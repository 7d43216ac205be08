"""Cuts a backlog down to the few lines that decide a forecast, so that its cost is bounded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Set
from dataclasses import replace
from math import inf, log
from typing import TypeVar

from throttle.forecast.backlog import SHORTEST_RUN, Limiter, Line, Load
from throttle.forecast.ceilings import possible, stretch_at
from throttle.rules.limits import Limit

T = TypeVar("T")

MOST_LINES = 12
MOST_SHARED = 8
CLOSENESS = (1.1, 1.3, 2, 8, 1e9)  # Ratios within which lines count as alike.
NEGLIGIBLE = 0.005


def split_by_cost(line: Line, now: float) -> dict[bool | None, Line]:
    """Part the jobs that fit the limits in force (True) from those that must wait aside (False).

    Those that can never fit will fail, and are left out. The last job's part comes first.
    """
    fits: dict[int, bool | None] = (
        dict.fromkeys(range(len(line.demands[0].costs)), True) if line.demands else {}
    )
    for limiter, costs, _ in line.demands:
        ceiling = stretch_at(limiter, now, 0).ceiling
        if ceiling and not limiter.members and max(costs) > ceiling.largest_cost:
            ever = max(each.largest_cost for each in possible(replace(limiter, overrides=[])))
            if limiter.own:  # A job that was held under its key's earlier limit may fit again.
                ever = inf
            for index, cost in enumerate(costs):
                if cost > ceiling.largest_cost and fits[index] is not None:
                    fits[index] = False if cost <= ever else None
    if all(fits.values()):
        return {True: line}
    parts: dict[bool | None, Line] = {}
    for kind in dict.fromkeys(each for each in fits.values() if each is not None):
        indexes = [index for index in fits if fits[index] is kind]
        demands = [x._replace(costs=tuple(x.costs[i] for i in indexes)) for x in line.demands]
        parts[kind] = replace(line, jobs=line.jobs * len(indexes) / len(fits), demands=demands)
    return parts


def spaced(line: Line, now: float) -> Line:
    """Under several leaky buckets, the gap after each job is the longest that any of them asks.

    Where costs vary, that is slower than each bucket alone, so the line gets one more for it.
    """
    gaps: dict[Limiter, list[float]] = {}
    for limiter, costs, _ in line.demands:
        until, limit, share, _ = stretch_at(limiter, now, 0)
        if limiter.declared.kind == "leaky_bucket" and not limiter.members and limit:
            # Of a limit that will change, only its fastest is sure to hold throughout.
            limits, share = ([limit], share) if until == inf else (possible(limiter), 1)
            pace = share * max(each.per_second or inf for each in limits)
            gaps[limiter] = [cost * limiter.settled / pace for cost in costs]
    longest = tuple(map(max, zip(*gaps.values(), strict=True)))
    if not gaps or any(longest == tuple(own) for own in gaps.values()):
        return line
    slowest = max(gaps, key=lambda limiter: sum(gaps[limiter]))
    seconds = Limiter(slowest.rule, slowest.key, Limit("leaky_bucket", 1, 1, chosen_margin=0))
    return replace(line, demands=[*line.demands, Load(seconds, longest)])


def relevant(lines: list[Line], wanted: Set[Line], now: float) -> list[Line]:
    """Return the wanted lines, and those that compete with them, however indirectly."""
    users = users_of(lines)
    longest = max(_alone(line, now) for line in wanted)
    idle = {
        limiter
        for limiter, demands in users.items()
        if limiter.rule is None
        and sum(line.jobs * each.lines * (line.run_time or 0) for line, each in demands)
        <= NEGLIGIBLE * longest * limiter.declared.count
    }
    found, seen, queue = set(wanted), set(idle), list(wanted)
    while queue:
        for demand in queue.pop().demands:
            if demand.limiter not in seen:
                seen.add(demand.limiter)
                queue += [line for line, _ in users[demand.limiter] if line not in found]
                found.update(queue)
    return [line for line in lines if line in found]


def merged(lines: list[Line], wanted: Set[Line], now: float) -> dict[Line, bool]:
    """Let one line stand for those that are like it. Return each, and whether it is wanted."""
    if len(lines) <= MOST_LINES:
        return {line: line in wanted for line in lines}
    stand_ins = Crowd(lines, now).stand_ins(wanted, MOST_LINES)
    return {line: alike[0] in wanted for line, alike in stand_ins.items()}


class Crowd:
    """Too many lines to follow each. They go on sharing only the few limiters that most use."""

    def __init__(self, lines: list[Line], now: float) -> None:
        self._lines, self._now = lines, now
        users = users_of(lines)
        common = [limiter for limiter in users if len(users[limiter]) > 1]
        common.sort(key=lambda limiter: -len(users[limiter]))
        self._shared = set(common[:MOST_SHARED])
        self._work = {
            limiter: sum(_work(line, each) for line, each in demands)
            for limiter, demands in users.items()
        }

    def apart(self, line: Line, limiters: Set[Limiter]) -> Line:
        """Give a line its own copy of each of these that is not shared, and all the load on it."""

        def separate(demand: Load) -> Load:
            limiter, own_work = demand.limiter, _work(line, demand._replace(lines=1))
            if limiter in self._shared or limiter not in limiters or not own_work:
                return demand
            return Load(limiter.copy(), demand.costs, self._work.get(limiter, own_work) / own_work)

        return replace(line, demands=[*map(separate, line.demands)])

    def stand_ins(self, wanted: Set[Line], most: int) -> dict[Line, list[Line]]:
        """Return about `most` lines at most, and those that each stands for."""
        members: dict[Hashable, float] = defaultdict(float)
        for line in self._lines:
            members[line.group] += line.copies
        apart = {line: self.apart(line, self._work.keys()) for line in self._lines}
        times = {line: _alone(own, self._now, self._shared) for line, own in apart.items()}
        groups = {line: line.group if members[line.group] > 1 else None for line in apart}
        traits = {
            line: (
                (line in wanted, line.priority, *self._shared_by(line)),
                [line.jobs, line.weight, *(1 + time for time in (times[line], *_times(line)))],
            )
            for line in apart
        }
        found = {}
        for alike in in_bins(traits, most, groups):
            slowest = max(alike, key=lambda each: (times[each], each.jobs))
            line = self._stand_in(apart[slowest], alike)
            line.group = groups[slowest]
            if line.group is not None and any(groups[each] != line.group for each in alike):
                # Its copies stand for other groups too, so they must not share one turn.
                line.weight, line.group = line.weight / members[line.group], None
            found[line] = alike
        return found

    def without(self, stand_in: Line, jobs: float) -> Line | None:
        """Return a stand-in for so many jobs fewer, or None if that leaves none."""
        share = 1 - jobs / (stand_in.jobs * stand_in.copies)
        demands = [
            each._replace(lines=each.lines * share) if each.limiter in self._shared else each
            for each in stand_in.demands
        ]
        smaller = replace(stand_in, copies=stand_in.copies * share, demands=demands)
        return smaller if share > 1e-9 else None

    def _shared_by(self, line: Line) -> list[Limiter]:
        return [each.limiter for each in line.demands if each.limiter in self._shared]

    def _stand_in(self, slowest: Line, alike: list[Line]) -> Line:
        """Return the slowest line, with as many copies as make up the work of them all."""
        work: dict[Limiter, float] = defaultdict(float)
        for line in alike:
            for each in line.demands:
                work[each.limiter] += _work(line, each)
        demands = [
            each._replace(lines=work[each.limiter] / _work(slowest, each._replace(lines=1)))
            if each.limiter in self._shared and each.cost
            else each
            for each in slowest.demands
        ]
        copies = sum(line.jobs * line.copies for line in alike) / slowest.jobs
        return replace(slowest, copies=copies, demands=demands)


def in_bins(
    traits: Mapping[T, tuple[Hashable, list[float]]],
    most: int,
    groups: Mapping[T, Hashable] | None = None,
) -> list[list[T]]:
    """Put together what is of one kind and of like sizes, as finely as about `most` bins allow.

    Each of `traits` is a kind and some sizes. `groups` are kept apart too, unless bins are coarse.
    """
    for ratio in CLOSENESS:
        bins: dict[Hashable, list[T]] = defaultdict(list)
        for each, (kind, sizes) in traits.items():
            group = groups[each] if groups and ratio < 8 else None
            steps = tuple(round(log(min(size, 1e12), ratio)) for size in sizes)
            bins[kind, group, steps].append(each)
        if len(bins) <= most:
            break
    return list(bins.values())


def users_of(lines: list[Line]) -> dict[Limiter, list[tuple[Line, Load]]]:
    users = defaultdict(list)
    for line in lines:
        for demand in line.demands:
            users[demand.limiter].append((line, demand))
    return users


def _times(line: Line) -> tuple[float, float]:
    return max(line.due, line.paused_until), line.run_time or 0


def _work(line: Line, demand: Load) -> float:
    """Return what a line asks of a limiter: units of a rate, or permits times seconds."""
    seconds = 1 if demand.limiter.declared.period else max(line.run_time or 0, SHORTEST_RUN)
    return line.jobs * demand.lines * demand.cost * seconds


def _alone(line: Line, now: float, but: Set[Limiter] = frozenset()) -> float:
    """Return roughly how long a line would take with no other beside it."""
    times = [0.0]
    for demand in line.demands:
        limiter = demand.limiter
        if limiter not in but and (limit := stretch_at(limiter, now, 0).ceiling):
            units = line.jobs * demand.lines * demand.cost * limiter.settled
            units = limiter.spent + units / (len(limiter.members) or 1)
            times.append(units / limit.count * (limit.period or line.run_time or 0))
    return max(times)

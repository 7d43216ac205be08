"""Cuts a backlog down to the few lines that decide a forecast, so that its cost is bounded."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Set
from dataclasses import replace
from math import inf, log

from throttle.forecast.backlog import Limiter, Line, Load
from throttle.forecast.ceilings import possible, stretch_at
from throttle.rules.limits import Limit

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
        if ceiling and max(costs) > ceiling.largest_cost:
            ever = max(each.largest_cost for each in possible(replace(limiter, overrides=[])))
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
        if limiter.declared.kind == "leaky_bucket" and limit and not limiter.is_unlimited:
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
    users = _users(lines)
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
    users = _users(lines)
    common = [limiter for limiter in users if len(users[limiter]) > 1]
    common.sort(key=lambda limiter: -len(users[limiter]))
    shared = set(common[:MOST_SHARED])
    units = {
        limiter: sum(line.jobs * each.lines * each.cost for line, each in demands)
        for limiter, demands in users.items()
    }

    def separate(line: Line, demand: Load) -> Load:
        """Give a line its own copy of a limiter, and the load of all lines that use that."""
        if demand.limiter in shared or not demand.cost:
            return demand
        load = units[demand.limiter] / (line.jobs * demand.cost)
        return Load(replace(demand.limiter), demand.costs, load)

    members: dict[Hashable, float] = defaultdict(float)
    for line in lines:
        members[line.group] += line.copies
    apart = {
        replace(
            line,
            demands=[separate(line, each) for each in line.demands],
            group=line.group if members[line.group] > 1 else None,
        ): line in wanted
        for line in lines
    }
    times = {line: _alone(line, now, shared) for line in apart}
    for ratio in CLOSENESS:
        bins: dict[Hashable, list[Line]] = defaultdict(list)
        for line, is_wanted in apart.items():
            sizes = (line.jobs, line.weight, 1 + times[line], 1 + max(line.due, line.paused_until))
            likeness = (
                is_wanted,
                line.priority,
                line.group if ratio < 8 else None,
                *(each.limiter for each in line.demands if each.limiter in shared),
                *(round(log(min(size, 1e12), ratio)) for size in sizes),
            )
            bins[likeness].append(line)
        if len(bins) <= MOST_LINES:
            break
    found = {}
    for alike in bins.values():
        line = _stand_in(max(alike, key=lambda each: (times[each], each.jobs)), alike, shared)
        if line.group is not None and any(each.group != line.group for each in alike):
            # Its copies stand for other groups too, so they must not share one turn.
            line.weight, line.group = line.weight / members[line.group], None
        found[line] = apart[alike[0]]
    return found


def _stand_in(slowest: Line, alike: list[Line], shared: Set[Limiter]) -> Line:
    """Return the slowest line, with as many copies as make up the work of them all."""
    units: Counter[Limiter] = Counter()
    for line in alike:
        for each in line.demands:
            units[each.limiter] += line.jobs * each.lines * each.cost  # type: ignore[assignment]
    demands = [
        each._replace(lines=units[each.limiter] / (slowest.jobs * each.cost))
        if each.limiter in shared and each.cost
        else each
        for each in slowest.demands
    ]
    copies = sum(line.jobs * line.copies for line in alike) / slowest.jobs
    return replace(slowest, copies=copies, demands=demands)


def _users(lines: list[Line]) -> dict[Limiter, list[tuple[Line, Load]]]:
    users = defaultdict(list)
    for line in lines:
        for demand in line.demands:
            users[demand.limiter].append((line, demand))
    return users


def _alone(line: Line, now: float, but: Set[Limiter] = frozenset()) -> float:
    """Return roughly how long a line would take with no other beside it."""
    times = [0.0]
    for demand in line.demands:
        limiter = demand.limiter
        if limiter not in but and (limit := stretch_at(limiter, now, 0).ceiling):
            spent = limiter.level + sum(units for _, units in limiter.spends)
            units = spent + line.jobs * demand.lines * demand.cost * limiter.settled
            times.append(units / limit.count * (limit.period or line.run_time or 0))
    return max(times)

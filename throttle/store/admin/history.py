"""Reads a rule's last minutes: what arrived and started, how its backlog moved, and its limit."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise, starmap
from typing import Any

from throttle.rules.limits import Limit
from throttle.rules.schedules import phase_at
from throttle.store.admin.snapshots import History
from throttle.store.wire.placement import decode_limit

LEAST_GROWTH = 2  # Jobs. One more or less depends on the moment of looking.
SIGNS = {"a": 1, "r": 1, "s": -1, "x": -1}  # What adds to a backlog, and what takes from it.

Series = dict[str, dict[int, int]]  # By the letters of lua/base/counters.lua, then by Unix second.


def read_series(found: dict[str, Any]) -> Series:
    """`found` is the answer of calls/admin/status.lua."""
    series: Series = defaultdict(dict)
    for minute, fields in found["history"]:
        flat = list(fields)
        for field, value in zip(flat[::2], flat[1::2], strict=True):
            series[field[0]][minute * 60 + int(field[1:])] = int(value)
    if lapsed := found.get("lapsed_override"):
        level = _level(decode_limit(lapsed["limit"]))
        series["o"].setdefault(lapsed["second"], -1 if level is None else round(level * 1e6))
    return series


def traffic(series: Series, second: int, length: int) -> History:
    times = range(second - length, second)

    def jobs(letter: str) -> list[int]:
        return [series[letter].get(at, 0) + series["g"].get(at, 0) for at in times]

    def units(letter: str, counts: list[int]) -> list[float]:
        """A refund may fall in a later second than its start."""
        if not series[letter]:
            return [*map(float, counts)]
        found, owed, has_any = [], 0.0, False
        for at, count in zip(times, counts, strict=True):
            amount = owed + count + series[letter].get(at, 0) / 1000
            found.append(max(0.0, amount))
            has_any = has_any or amount > 0
            owed = min(0.0, amount) if has_any else 0.0
        return found

    arrivals, starts = jobs("a"), jobs("s")
    return History(times.start, arrivals, starts, units("n", arrivals), units("u", starts))


def growth(series: Series, second: int, window: int) -> float:
    """Return by how many jobs a second the backlog grows, or 0 unless they keep arriving.

    It measures from one arrival to another, so that it takes in whole rounds of a periodic sender.
    """
    moments = sorted(at for at, count in series["a"].items() if count > 0 and at < second)
    if len(moments) < 3:
        return 0.0
    last = moments[-1]
    first = max((at for at in moments[:-2] if at <= last - window), default=moments[0])
    moments = moments[moments.index(first) :]
    gaps = sorted(later - earlier for earlier, later in pairwise(moments))
    if second - last > gaps[-2] + 1:  # The longest gap may be the calm before they began.
        return 0.0

    def gain(earlier: int, later: int) -> int:
        seconds = range(earlier + 1, later + 1)
        return sum(sign * series[x].get(at, 0) for x, sign in SIGNS.items() for at in seconds)

    if moments[1] - first > 2 * gaps[-2]:
        del moments[0]
    gains = [*starmap(gain, pairwise(moments))]
    # It must still be growing, and not by one burst alone.
    is_growing = sum(gains[len(gains) // 2 :]) > 0 and sum(gains) - max(gains) >= LEAST_GROWTH
    return sum(gains) / (last - moments[0]) if is_growing else 0.0


def past_limits(
    series: Series, seconds: range, declared: Limit, override: Limit | None, lowered: Limit | None
) -> list[float | None]:
    """Return the limit in each of these seconds, which end now. See lua/limits/past_limits.lua.

    `override` is the present one for all keys. `lowered` is the limit in force, for a rule without
    keys that adapts or warms up.
    """
    ceilings = _ceilings(series, seconds, declared, override)
    if not lowered:
        return ceilings[:-1]
    noted = {at: _decoded(level) for at, level in series["l"].items()}
    noted[seconds.stop] = _level(lowered)
    # Between starts the next one's limit holds, or else the last one's, if under the same ceiling.
    limits = [noted.get(at) for at in range(seconds.start, seconds.stop + 1)]
    for order in (range(len(limits))[::-1], range(len(limits))):
        for known, index in pairwise(order):
            if limits[index] is None and ceilings[index] == ceilings[known]:
                limits[index] = limits[known]
    return limits[:-1]


def _ceilings(
    series: Series, seconds: range, declared: Limit, override: Limit | None
) -> list[float | None]:
    """Return the ceiling in each of these seconds, and now."""
    is_overridden, overriding = override is not None, _level(override) if override else None
    base, entry, entry_since = _level(declared), None, seconds.stop + 1
    found: list[float | None] = []
    for at in range(seconds.stop, seconds.start - 1, -1):
        if at < entry_since:
            entry, entry_since = _scheduled(declared, at)
        found.append(overriding if is_overridden else _level(entry) if entry else base)
        if at in series["o"]:
            is_overridden, overriding = series["o"][at] != 0, _decoded(series["o"][at])
        if at in series["d"]:
            base = _decoded(series["d"][at])
            if not series["d"][at]:  # Nor does today's schedule say anything of the time before.
                entry, entry_since = None, 0
    return found[::-1]


def _scheduled(declared: Limit, second: int) -> tuple[Limit | None, int]:
    """Return the limit that the schedule has for a second, if any, and since which second."""
    if not declared.during:
        return None, 0
    crons = [cron for cron, _ in declared.during]
    phase = phase_at(second * 10**6, crons, declared.during_tz or "UTC")
    return None if phase.entry is None else declared.during[phase.entry][1], phase.start // 10**6


def _level(limit: Limit) -> float | None:
    return None if limit.unlimited else round(limit.per_second or limit.count, 6)


def _decoded(level: int) -> float | None:
    return level / 1e6 if level > 0 else None

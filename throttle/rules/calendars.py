"""Where a FixedWindow's windows begin and end. All times are microseconds since the epoch."""

from __future__ import annotations

from bisect import bisect_left
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from throttle.rules.quantities import DAY, MONTH, WEEK, YEAR

SECOND = 10**6


class Windows(NamedTuple):
    """A run of windows of equal length."""

    start: int
    end: int
    length: int


def windows_at(now: int, period: int, tz: str) -> Windows:
    """Return the window that holds `now`, and those of the next day that are as long."""
    zone = ZoneInfo(tz)
    if period >= DAY * SECOND:
        start, end = _dates(now, period // SECOND, zone)
        return Windows(start, end, end - start)
    start = now - (now + _offset(now, zone)) % period
    if _offset(start, zone) != _offset(now, zone):  # The clocks changed in this window.
        start = _next_boundary(start - period - 3 * 3600 * SECOND, period, zone)
        while (following := _next_boundary(start, period, zone)) <= now:
            start = following
    count = DAY * SECOND // period
    while count and _offset(start + count * period, zone) != _offset(start, zone):
        count //= 2
    if count and (start + _offset(start, zone)) % period == 0:
        return Windows(start, start + count * period, period)
    end = _next_boundary(now, period, zone)
    return Windows(start, end, end - start)


def _offset(time: int, zone: ZoneInfo) -> int:
    offset = datetime.fromtimestamp(time // SECOND, zone).utcoffset()
    assert offset is not None
    return offset // timedelta(microseconds=1)


def _next_boundary(time: int, period: int, zone: ZoneInfo) -> int:
    """Return when the wall clock next shows, or jumps over, a multiple of the period."""
    before = _offset(time, zone)
    end = time - (time + before) % period + period
    after = _offset(end, zone)
    if after == before:
        return end
    change = time + bisect_left(range(time, end), True, key=lambda t: _offset(t, zone) != before)
    return change if end + before <= change + after else change + -(change + after) % period


def _dates(now: int, period: int, zone: ZoneInfo) -> tuple[int, int]:
    first = datetime.fromtimestamp(now // SECOND, zone).replace(hour=0, minute=0, second=0, fold=0)
    if period == YEAR:
        first = first.replace(month=1, day=1)
        following = first.replace(year=first.year + 1)
    elif period == MONTH:
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    else:
        first -= timedelta(days=first.weekday() if period == WEEK else 0)
        following = first + timedelta(seconds=period)
    return int(first.timestamp()) * SECOND, int(following.timestamp()) * SECOND

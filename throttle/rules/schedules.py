"""Which entry of `during=` holds at a moment. Times are microseconds since the epoch."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from throttle.errors import InvalidRule
from throttle.rules.quantities import DAY, show

LONGEST_CRON = 200
MINUTE = 60 * 10**6
QUARTER = 15  # Minutes. Every zone's offset, and every change of it, falls on a quarter hour.
HORIZON = 8 * DAY // 60 // QUARTER - 1  # The quarters looked at, each way.
LEAP_YEAR = 2000

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
_NAMES = {"minute": "", "hour": "", "day": "", "month": _MONTHS, "weekday": _WEEKDAYS}
_PART = re.compile(r"(?:\*|(\w+)-(\w+))(?:/\d+)?|(\w+)")


class Cron(NamedTuple):
    minutes: set[int]
    hours: set[int]
    days: set[int]
    months: set[int]
    weekdays: set[int]  # Sunday is 0.


class Phase(NamedTuple):
    """A stretch of time in which one entry, or none, is the first to match."""

    start: int
    end: int
    entry: int | None
    previous: int | None  # The entry before `start`. The same one, if that is beyond the horizon.


def clean_cron(text: object) -> str:
    """Return cron text in its one spelling, or raise InvalidRule."""
    from celery.schedules import ParseException

    try:
        if not isinstance(text, str) or len(text) > LONGEST_CRON:
            raise ValueError(f"it must be text of at most {LONGEST_CRON} characters")
        fields = re.sub(r" ?([,-]) ?", r"\1", " ".join(text.lower().split())).split()
        if len(fields) != 5:
            raise ValueError(f"it needs 5 fields and has {len(fields)}")
        for field, (label, names) in zip(fields, _NAMES.items(), strict=True):
            if not all(_is_valid(part, names.split()) for part in field.split(",")):
                raise ValueError(f"its {label}, {field!r}, is not *, a value, a range or a list")
        cron = _read(" ".join(fields))
        if all(min(cron.days) > monthrange(LEAP_YEAR, month)[1] for month in cron.months):
            raise ValueError("no year has that date")
    except (ValueError, ParseException) as error:
        raise InvalidRule(
            f"{show(text)} in during= is not a cron time: {str(error).rstrip('.')}. Give minute, "
            'hour, day, month and weekday (0 or 7 is Sunday), as in "* 9-17 * * mon-fri".'
        ) from None
    if fields[0].isdecimal() and set(fields[1:]) != {"*"}:
        minute, rest = fields[0], " ".join(fields[1:])
        raise InvalidRule(
            f"{show(text)} in during= would hold for one minute at a time, since it names every "
            f'minute in which it holds. For whole hours write "* {rest}", and for just that '
            f'minute "{minute}-{minute} {rest}".'
        )
    return " ".join(fields)


def _is_valid(part: str, names: list[str]) -> bool:
    """Celery reads only as far as it can, so it would take "mon;wed" for "mon" without a word."""
    match = _PART.fullmatch(part)
    return match is not None and all(
        value.isdecimal() or (len(value) >= 3 and any(name.startswith(value) for name in names))
        for value in filter(None, match.groups())
    )


@lru_cache(maxsize=1024)
def _read(text: str) -> Cron:
    from celery.schedules import crontab, crontab_parser  # Keep `import throttle` light.

    minute, hour, day, month, weekday = text.split()
    month = re.sub("[a-z]+", _month_number, month)  # Celery 5.4 knows only the weekdays' names.
    read = crontab(minute, hour, day_of_month=day, month_of_year=month)
    weekdays = {  # To cron, 7 is Sunday too.
        number % 7
        for part in weekday.split(",")
        for number in crontab_parser(8 if "7" in part else 7).parse(part)
    }
    return Cron(read.minute, read.hour, read.day_of_month, read.month_of_year, weekdays)


def _month_number(name: re.Match[str]) -> str:
    return str([each[:3] for each in _MONTHS.split()].index(name[0][:3]) + 1)


def phase_at(now: int, crons: Sequence[str], tz: str) -> Phase:
    """Return the phase that holds `now`, cut off at 8 days each way."""
    entries_in = _reader([_read(text) for text in crons], ZoneInfo(tz))
    quarter, offset = divmod(now // MINUTE, QUARTER)
    entry = entries_in(quarter)[offset]

    def edge(step: int) -> tuple[int, int | None]:
        """Return the nearest minute in this direction that has another entry, and that entry."""
        for each in range(quarter, quarter + step * (HORIZON + 1), step):
            entries = entries_in(each)
            if entries.count(entry) == QUARTER:
                continue
            for minute in range(QUARTER)[::step]:
                if entries[minute] != entry and (each != quarter or (minute - offset) * step > 0):
                    return each * QUARTER + minute, entries[minute]
        return (quarter + step * HORIZON) * QUARTER, entry

    (before, previous), (end, _) = edge(-1), edge(1)
    return Phase((before + 1) * MINUTE, end * MINUTE, entry, previous)


def _reader(crons: list[Cron], zone: ZoneInfo) -> Callable[[int], list[int | None]]:
    """Return a function from a quarter hour's number to the entry of each of its minutes."""

    @cache
    def on_day(month: int, day: int, weekday: int) -> list[int]:
        return [
            index
            for index, cron in enumerate(crons)
            if month in cron.months and day in cron.days and weekday in cron.weekdays
        ]

    @cache
    def by_minute(indexes: tuple[int, ...], first: int) -> list[int | None]:
        return [
            next((index for index in indexes if minute in crons[index].minutes), None)
            for minute in range(first, first + QUARTER)
        ]

    def entries_in(quarter: int) -> list[int | None]:
        local = datetime.fromtimestamp(quarter * QUARTER * 60, zone)
        today, hour = on_day(local.month, local.day, local.isoweekday() % 7), local.hour
        return by_minute(tuple([each for each in today if hour in crons[each].hours]), local.minute)

    return entries_in

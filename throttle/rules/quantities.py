"""Numbers, durations and rates, read as people type them."""

from __future__ import annotations

import math
import re
import reprlib
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from numbers import Real
from typing import TypeVar

from throttle.errors import InvalidRule

Duration = float | timedelta | str
Choice = TypeVar("Choice", bound=str)

DAY = 86_400
WEEK = 7 * DAY
MONTH = 31 * DAY
YEAR = 366 * DAY
SPAN_UNITS = (("d", DAY), ("h", 3600), ("min", 60), ("s", 1))

# The store counts microseconds and units in doubles, which are exact up to 9e15.
LONGEST = 3660 * DAY
SHORTEST_PERIOD = 0.001
LARGEST_COUNT = 10**12
LONGEST_TEXT = 100

_UNITS: dict[float, tuple[str, ...]] = {  # The first spelling is the one shown.
    YEAR: ("year", "years", "y", "yr", "yrs"),
    MONTH: ("month", "months", "mo"),
    WEEK: ("week", "weeks", "w", "wk", "wks"),
    DAY: ("day", "days", "d"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    60: ("min", "m", "mins", "minute", "minutes"),
    1: ("s", "sec", "secs", "second", "seconds"),
    0.001: ("ms", "msec", "msecs", "millisecond", "milliseconds"),
}
_SECONDS = {spelling: seconds for seconds, spellings in _UNITS.items() for spelling in spellings}
_GROUPED = re.compile(r"[1-9]\d{0,2}([, '])\d{3}(\1\d{3})*(\.\d+)?")
_SPAN = re.compile(r"(\d(?:[\d_.,' ]*\d)?(?:e[+-]?\d+)?|\.\d+|) ?([a-z]+)\.? ?")
_ABBREVIATED = re.compile(r" ?[rqt]p([smhd])\.?$")  # Requests, queries or tokens: "100 rpm".
_NOUN = re.compile(
    r"(?<=[\dkmdn]) ?(?:r|req|request|call|job|task|token|message|email|point)s?\.?$"
)
_ADVERBS = {"hourly": "h", "daily": "d", "weekly": "w", "monthly": "mo", "yearly": "y"}
_ADVERB = re.compile(rf" ({'|'.join(_ADVERBS)})$")
_MULTIPLES = {"k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "billion": 10**9}
_MULTIPLE = re.compile(rf"(.*\d) ?({'|'.join(_MULTIPLES)})")
_POINTED = re.compile(r"\d{1,3}(\.\d{3})+")  # Much of the world writes thousands so.
_ISO_8601 = re.compile(r"p(?=.)((?:[\d.]+[ymwd])*)(?:t((?:[\d.]+[hms])+))?")
_PER = re.compile(r" ?(?:/|(?<![a-z])per) ?| (?:an?|each|every) ")


def show(value: object) -> str:
    """Quote a user's value in a message, at a bounded length."""
    return _SHORT.repr(value)


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def finite(value: object) -> float | None:
    """Return a real, finite number as a float, and anything else as None."""
    if isinstance(value, bool) or not isinstance(value, int | float | Real | Decimal):
        return None
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    return number if math.isfinite(number) else None


def parse_choice(value: object, what: str, choices: tuple[Choice, ...]) -> Choice:
    """Return the choice that is meant, in any letter case and with any mark between its words."""
    for choice in choices:
        if isinstance(value, str) and re.split(r"[ _-]", value.strip().lower()) == choice.split(
            "-"
        ):
            return choice
    listed = " or ".join(f'"{choice}"' for choice in choices)
    raise InvalidRule(f"{what}={show(value)} must be {listed}.")


def _clean(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"it is longer than {LONGEST_TEXT} characters")
    return " ".join(text.lower().split())


def _number(text: str) -> float:
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    elif "," in text:
        raise ValueError(
            f"the comma in {text!r} is ambiguous: use a point for decimals (1.5), "
            "and commas only between thousands (1,500)"
        )
    elif _POINTED.fullmatch(text) and int(text[0]):
        raise ValueError(f"the point in {text!r} is ambiguous: write {_both_readings(text)}")
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not a finite number")
    return number


def _both_readings(text: str) -> str:
    thousands = str(int(text.replace(".", "")))
    return thousands if text.count(".") > 1 else f"{thousands} or {format_number(float(text))}"


def _count(text: str) -> float:
    """Read a number that may end in a multiple: "10k", or "2 million"."""
    if match := _MULTIPLE.fullmatch(text):
        return round(_number(match[1]) * _MULTIPLES[match[2]], 6)
    return _number(text)


def _plain_span(text: str) -> str:
    """Turn ISO 8601's "p1mt30s" into "1mo30s", and leave any other text as it is."""
    match = _ISO_8601.fullmatch(text)
    return match[1].replace("m", "mo") + (match[2] or "") if match else text


def _span(text: str) -> float:
    """Read "90s", "5 minutes", "h", "1h30m" or "pt30s" as seconds."""
    text = _plain_span(text)
    parts = _SPAN.findall(text)
    if not parts or _SPAN.sub("", text):
        raise ValueError(f"{text!r} is not a length of time with a unit, such as 10s")
    for _, unit in parts:
        if unit not in _SECONDS:
            raise ValueError(f"{unit!r} is not a unit (ms, s, min, h, day, week, month or year)")
    if len(parts) > 1 and not all(number for number, _ in parts):
        raise ValueError(f"{text!r} is not a length of time")
    return round(sum(_number(number or "1") * _SECONDS[unit] for number, unit in parts), 6)


def parse_duration(value: object, what: str) -> float:
    """Return seconds, 0 or more. `what` names the argument in an error."""
    try:
        if isinstance(value, str):
            text = _clean(value)
            seconds = _span(text) if text.rstrip(".")[-1:].isalpha() else _number(text)
        elif isinstance(value, timedelta):
            seconds = value.total_seconds()
        elif (number := finite(value)) is not None:
            seconds = number
        else:
            raise ValueError("it is not a finite number")
        if not 0 <= seconds <= LONGEST:
            raise ValueError("it must be from 0 to 10 years")
    except ValueError as error:
        raise InvalidRule(
            f'{what}={show(value)} is not a duration: {error}. Give seconds, a timedelta or "90s".'
        ) from None
    return seconds


def parse_timeout(timeout: Duration | None) -> float:
    """Return seconds. None is for ever."""
    if timeout is None:
        return math.inf
    return 0.0 if timeout == 0 else parse_duration(timeout, "timeout")


def parse_count(value: object, what: str, *, whole: bool = False, zero: bool = False) -> float:
    """Return a number above 0, or from 0 with `zero`."""
    try:
        number = _count(_clean(value)) if isinstance(value, str) else finite(value)
    except ValueError as error:
        raise InvalidRule(f"{what}={show(value)} is not a count: {error}.") from None
    if number is None or not 0 <= number <= LARGEST_COUNT or not (number or zero):
        least = "from 0" if zero else "above 0 and up"
        raise InvalidRule(f"{what}={show(value)} must be a number {least} to {LARGEST_COUNT:,}.")
    if whole and not number.is_integer():
        raise InvalidRule(f"{what}={show(value)} must be a whole number.")
    return number


def format_number(number: float) -> str:
    """Write a number so that it can be typed back: 12.345 could be read as thousands."""
    text = f"{number:.15g}"
    return f"{text}0" if _POINTED.fullmatch(text) and number >= 1 else text


def format_period(seconds: float) -> str:
    """Write a period in its largest whole unit: "s", "10s", "5min", "day"."""
    for unit, spellings in _UNITS.items():
        multiple = round(seconds / unit, 9)
        if multiple >= 1 and float(multiple).is_integer():
            return spellings[0] if multiple == 1 else f"{multiple:.0f}{spellings[0]}"
    return f"{format_number(seconds)}s"


def split_span(seconds: float) -> list[tuple[float, str]]:
    """Round a length of time to its two largest units: 3725 is 1 h and 2 min."""
    if seconds < 9.95:
        return [(round(seconds, 1), "s")]
    whole = round(seconds)
    for (unit, size), (lesser, lesser_size) in pairwise(SPAN_UNITS):
        if whole >= size:
            rest = whole % size // lesser_size
            return [(whole // size, unit), *([(rest, lesser)] if rest else [])]
    return [(whole, "s")]


@dataclass(frozen=True)
class Rate:
    """`count` units in `period` seconds."""

    count: float
    period: float
    # Whether it was written in months or years. 31 days are no month of the calendar.
    by_calendar: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{format_number(self.count)}/{format_period(self.period)}"


def parse_rate(value: object) -> Rate:
    try:
        if not isinstance(value, str):
            raise ValueError("it is not text")
        text = _ADVERB.sub(lambda found: f"/{_ADVERBS[found[1]]}", _clean(value))
        parts = _PER.split(_ABBREVIATED.sub(r"/\1", text))
        if len(parts) != 2:
            raise ValueError("it needs a count and a period, and each rate a rule of its own")
        units = {unit for _, unit in _SPAN.findall(_plain_span(parts[1]))}
        by_calendar = units <= {*_UNITS[MONTH], *_UNITS[YEAR]}
        rate = Rate(_count(_NOUN.sub("", parts[0])), _span(parts[1]), by_calendar)
        if not 0 < rate.count <= LARGEST_COUNT:
            raise ValueError(f"the count must be above 0 and at most {LARGEST_COUNT:,}")
        if not SHORTEST_PERIOD <= rate.period <= LONGEST:
            raise ValueError("the period must be from 1 ms to 10 years")
        if rate.period / rate.count > LONGEST:
            raise ValueError("it allows less than one start in 10 years")
    except ValueError as error:
        raise InvalidRule(
            f'{show(value)} is not a rate: {error}. Write it like "100/s" or "10,000 per day".'
        ) from None
    return rate

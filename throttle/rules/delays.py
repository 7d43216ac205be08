"""A wait, in any of the forms in which a server names one."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime

from throttle.rules.quantities import LONGEST, Duration, finite, parse_duration

Delay = Duration | bytes | datetime

LONGEST_TEXT = 200
# The least Unix time in nano-, micro- and milliseconds, all in 1973, and how many make a second.
_FINE_UNITS = ((10**17, 10**9), (10**14, 10**6), (10**11, 10**3))

_ISO_8601 = re.compile(
    r"""
    (?P<year>\d{4}) [-/]? (?P<month>\d\d) [-/]? (?P<day>\d\d)
    (?: [t\ ] (?P<hour>\d\d) (?: :? (?P<minute>\d\d) (?: :? (?P<second>\d\d(?:\.\d+)?) )? )? )?
    \ ? (?:z|utc|gmt)?
    (?: (?P<sign>[+-]) (?P<zone_hours>\d\d) (?: :? (?P<zone_minutes>\d\d) )? (?:\ [a-z]+)? )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ZONE_NAME = re.compile(r" ?(\(.*\)|\[.*\])$|(?<= )(gmt|utc)(?=[+-])", re.IGNORECASE)
_UNDER_A_MILLISECOND = re.compile(r"\d{1,3}(\.\d+)?(n|u|Â?µ)s")  # As Go writes it, or in Latin-1.
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,", re.IGNORECASE)
_COMMA_IN_DATE = re.compile(r"\b([a-z]{3,9} \d\d?),( \d{4}),?", re.IGNORECASE)  # "May 1, 2030"
# "60,120" is a header that came twice. "10,000" and "1,500 ms" can only be one number.
_ONE_NUMBER = re.compile(r"[1-9]\d{0,2}(,\d{3})*(,0\d\d(,\d{3})*|,\d{3} ?[a-z]+)", re.IGNORECASE)


def read_delay(value: object, now: float) -> float | None:
    """Return the seconds from `now`, or None if the value names no time within 10 years.

    A moment that has passed gives 0. Of a header that came more than once, the longest wait holds.
    """
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        if len(value) > LONGEST_TEXT:
            return None
        delays = [read_delay(_parse(part), now) for part in split_delays(value)]
        return None if None in delays else max(filter(None, delays), default=0.0)
    if isinstance(value, datetime):
        value = _unix_time(value) - now
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    elif (number := finite(value)) is not None and number > LONGEST:  # A Unix time.
        value = number / next((unit for least, unit in _FINE_UNITS if number >= least), 1) - now
    seconds = finite(value)
    return None if seconds is None or seconds > LONGEST else max(seconds, 0.0)


def split_delays(text: str) -> list[str]:
    """Split a list of waits at those commas that are no part of a date or a number."""
    text = _COMMA_IN_DATE.sub(r"\1\2", _WEEKDAY.sub("", text)).strip()
    parts = [text] if _ONE_NUMBER.fullmatch(text) else text.split(",")
    return [part.strip().strip('"') for part in parts]


def read_date(text: str) -> float | None:
    """Return a `Date` header as a Unix time."""
    moment = _parse_moment(split_delays(text)[0])
    return _unix_time(moment) if moment else None


def _unix_time(moment: datetime) -> float:
    """A moment without a zone is in GMT, as in HTTP."""
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _parse(text: str) -> float | datetime | None:
    with suppress(ValueError):
        return float(text)
    if _UNDER_A_MILLISECOND.fullmatch(text):
        return 0.001
    with suppress(ValueError):  # A machine's "1.500s" has no thousands in it.
        return parse_duration(re.sub(r"\.\d{3}(?!\d)", r"\g<0>0", text), "delay")
    return _parse_moment(text)


def _parse_moment(text: str) -> datetime | None:
    text = _ZONE_NAME.sub("", text)  # Java and JavaScript give it beside the offset.
    with suppress(ValueError, OverflowError):
        if not (match := _ISO_8601.fullmatch(text)):
            return parsedate_to_datetime(text)
        part = match.groupdict("0")
        offset = timedelta(hours=int(part["zone_hours"]), minutes=int(part["zone_minutes"]))
        zone = timezone(-offset if part["sign"] == "-" else offset)
        year, month, day, hour, minute = (int(each) for each in match.groups("0")[:5])
        start = datetime(year, month, day, hour, minute, tzinfo=zone)
        return start + timedelta(seconds=float(part["second"]))
    return None

"""A wait, in any of the forms in which a server names one."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime

from throttle.rules.quantities import LONGEST, Duration, finite, parse_duration

Delay = Duration | bytes | datetime

LONGEST_TEXT = 200
LEAST_MILLISECONDS = 10**11  # As a Unix time this is 1973 in milliseconds, and 5138 in seconds.

_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d:\d\d)(\.\d+)? ?(?:z|utc|([+-]\d\d):?(\d\d))?", re.IGNORECASE
)
_UNDER_A_MILLISECOND = re.compile(r"\d{1,3}(\.\d+)?(n|u|Â?µ)s")  # As Go writes it, or in Latin-1.
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,", re.IGNORECASE)


def read_delay(value: object, now: float) -> float | None:
    """Return the seconds from `now`, or None if the value names no time within 10 years."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        return _read_text(value.strip(), now) if len(value) <= LONGEST_TEXT else None
    if isinstance(value, datetime):  # An HTTP date without a zone is in GMT.
        value = value.replace(tzinfo=value.tzinfo or timezone.utc).timestamp() - now
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    elif (number := finite(value)) is not None and number > LONGEST:  # A Unix time.
        value = (number / 1000 if number >= LEAST_MILLISECONDS else number) - now
    seconds = finite(value)
    return None if seconds is None or seconds > LONGEST else max(seconds, 0.0)


def _read_text(text: str, now: float) -> float | None:
    """Of a header that came more than once, return the longest wait."""
    parts = {part.strip() for part in _WEEKDAY.sub("", text).split(",")}
    if len(parts) > 1:
        with suppress(ValueError):  # "1,500" is one number, though "120,120" is not.
            return parse_duration(text, "delay")
    delays = [read_delay(_parse(part), now) for part in parts]
    return None if None in delays else max(filter(None, delays), default=0.0)


def _parse(text: str) -> float | datetime | None:
    with suppress(ValueError):
        return float(text)
    if _UNDER_A_MILLISECOND.fullmatch(text):
        return 0.001
    with suppress(ValueError):  # A machine's "1.500s" has no thousands in it.
        return parse_duration(re.sub(r"\.\d{3}(?!\d)", r"\g<0>0", text), "delay")
    with suppress(ValueError, OverflowError):
        if not (match := _RFC_3339.fullmatch(text)):
            return parsedate_to_datetime(text)
        day, clock, fraction, hours, minutes = match.groups()
        moment = datetime.fromisoformat(f"{day}T{clock}{hours or '+00'}:{minutes or '00'}")
        return moment + timedelta(seconds=float(fraction or 0))
    return None

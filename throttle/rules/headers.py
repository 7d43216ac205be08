"""What a reply's headers say of the provider's quotas, and of when to come back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from throttle.rules.delays import read_date, read_delay, split_delays
from throttle.rules.quantities import LARGEST_COUNT, LONGEST, finite, parse_duration, show
from throttle.rules.quotas import REQUESTS, Quota

LONGEST_VALUE = 2000
LONGEST_NAME = 64

_REMAINING = re.compile(
    r"(?:x-)?rate-?limit-remaining(?:-(?P<after>.+))?"
    r"|anthropic-ratelimit-(?P<before>.+)-remaining"
    r"|x-(?P<owner>user|app)-limit-(?P<length>\w+)-remaining"
)
# The end of a quota's name may be its window: "req-minute", "req-10-second" or "tokens-1h".
_WINDOW = re.compile(r"(?:^|-)((?:\d+-?)?(?:second|minute|hour|day|week|month|year)|\d+[smhd])$")
_POLICY = re.compile(r'("(?:[^"\\]|\\.)*"|[\w*./:-]+)((?: *; *[\w*.-]+(?:=(?:"[^"]*"|[^;,]*))?)+)')
_PARAMETER = re.compile(r'([\w*.-]+)=("[^"]*"|[^;,]*)')


class Headers(Protocol):
    """A dict, or the headers of any HTTP client. Those of `urllib` are no Mapping."""

    def items(self) -> Iterable[tuple[Any, Any]]: ...


class RawQuota(NamedTuple):
    """One quota as a reply gives it, which may be unreadable."""

    name: str
    unit: str  # What it counts, such as "requests" or "tokens".
    source: str  # The header, for a log line.
    remaining: float | None  # None if it cannot be read, or the provider does not know.
    reset: str = ""
    window: float | None = None
    refills: bool = False


def read_remaining(value: object) -> float | None:
    """Return a count from 0. Of a header that came twice, return the lesser."""
    if isinstance(value, str | bytes):
        text = re.sub(r";[^,]*", "", _text(value))  # Docker Hub adds its window: "76;w=21600".
        try:
            value = min(
                map(float, [text.replace(",", "")] if _is_grouped(text) else text.split(","))
            )
        except ValueError:
            return None
    number = finite(value)
    return None if number is None or number < 0 else min(number, LARGEST_COUNT)


def _is_grouped(text: str) -> bool:
    """Tell "4,999" from "120,120", which is a header that came twice."""
    return bool(re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text)) and len(set(text.split(","))) > 1


def provider_time(headers: object, now: float) -> float:
    """Return the time by the provider's clock, against which the moments in a reply are read."""
    date = read_date(_fields(headers).get("date", "")) if hasattr(headers, "items") else None
    # `Date` is cut to whole seconds, so our own clock is the finer one where the two agree.
    return now if date is None or date <= now < date + 1 else date


def find_quotas(headers: object, name: str | None, now: float) -> tuple[list[Quota], list[str]]:
    """Return the quotas of this name or unit, and their unreadable resets. Or raise ValueError."""
    readings = list(_readings(_fields(headers)))
    if not readings:
        raise ValueError("the reply has no rate-limit header that is known")
    if name is None:
        name = readings[0].unit if len({each.unit for each in readings}) == 1 else REQUESTS
    found = [each for each in readings if _spelling(name) in (each.name, each.unit)]
    if not found:
        names = sorted({each.name for each in readings})
        raise ValueError(f"the reply has no quota {show(name)}, only {show(names)}")
    quotas, unreadable = [], []
    for each in found:
        if each.remaining is not None:
            reset, label = read_delay(each.reset, now), each.name[:LONGEST_NAME]
            quotas.append(Quota(each.remaining, reset, label, each.window, each.refills))
            if each.reset and reset is None:
                unreadable.append(each.reset)
    if not quotas:
        raise ValueError(f"{found[0].source} gives no count")
    return quotas, unreadable


def find_delay(headers: object, now: float) -> float | None:
    """Return the seconds to wait, or None if no header names a time that is still to come.

    Raise ValueError if one that cannot be read may have done so.
    """
    fields = _fields(headers)
    # No server groups its digits, so each comma stands between two headers.
    seconds = read_delay(fields.get("retry-after", "").replace(",", ", "), now)
    milliseconds = _read_milliseconds(fields.get("retry-after-ms", ""))
    resets = {
        each.reset: read_delay(each.reset, now)
        for each in _readings(fields)
        if each.reset and each.remaining is not None and each.remaining < 1
    }
    if delay := seconds or milliseconds or max(filter(None, resets.values()), default=None):
        return delay
    for name, read in ("retry-after", seconds), ("retry-after-ms", milliseconds):
        if name in fields and read is None:
            raise ValueError(_quote(fields, name))
    for text, read in resets.items():
        if read is None:
            raise ValueError(f"the reset {show(text)}")
    return None


def _read_milliseconds(text: str) -> float | None:
    with suppress(ValueError):
        if (seconds := max(map(float, text.split(","))) / 1000) <= LONGEST:
            return max(seconds, 0.0)
    return None


def _text(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.strip() if len(text) <= LONGEST_VALUE else ""


def _spelling(name: object) -> str:
    return _text(name).lower().replace("_", "-")


def _quote(fields: dict[str, str], name: str) -> str:
    return f"{name}: {show(fields[name])}"


def _fields(headers: Any) -> dict[str, str]:
    """Return the headers by their names in lower case, with repeats joined as HTTP does."""
    if not hasattr(headers, "items"):
        raise ValueError(f"{show(type(headers).__name__)} is not a mapping of headers")
    fields: dict[str, str] = {}
    for key, value in headers.items():
        name = _spelling(key)
        for text in map(_text, value if isinstance(value, list | tuple) else [value]):
            fields[name] = _text(f"{fields[name]}, {text}") if name in fields else text
    return fields


def _readings(fields: dict[str, str]) -> Iterator[RawQuota]:
    for header, value in fields.items():
        if match := _REMAINING.fullmatch(header):
            yield from _listed(fields, header, _describe(fields, match))
        elif header == "ratelimit":
            yield from _policies(value, _quote(fields, header))
        elif header == "x-shopify-shop-api-call-limit":
            used, _, size = value.split(",")[0].partition("/")
            spent, most = read_remaining(used), read_remaining(size)
            left = None if spent is None or most is None else max(most - spent, 0)
            yield RawQuota(REQUESTS, REQUESTS, _quote(fields, header), left)


def _describe(fields: dict[str, str], match: re.Match[str]) -> RawQuota:
    """Read a `...-Remaining` header and its companions as one quota."""
    header, window, refills = match[0], None, False
    if match["owner"]:
        name, unit = f"{match['owner']}-{match['length']}", REQUESTS
        window = _split_window(match["length"])[1]
    elif name := match["after"] or match["before"]:
        unit, window = _split_window(name)
        refills = not window  # As OpenAI's and Anthropic's do.
    else:
        name, unit = _spelling(fields.get("x-ratelimit-resource", "")) or REQUESTS, REQUESTS
    # Discord sends both, and the first does not depend on any clock.
    resets = [fields.get(header.replace("remaining", end), "") for end in ("reset-after", "reset")]
    reset = resets[0] if read_delay(resets[0], 0) is not None else resets[1] or resets[0]
    remaining = read_remaining(fields[header])
    return RawQuota(name, unit, _quote(fields, header), remaining, reset, window, refills)


def _split_window(name: str) -> tuple[str, float | None]:
    """Return the unit and the window of a name such as "req-minute"."""
    unit, window = name, None
    if match := _WINDOW.search(name):
        with suppress(ValueError):
            unit, window = (
                name[: match.start()],
                parse_duration(match[1].replace("-", ""), "window"),
            )
    return REQUESTS if unit in ("", "req", "request") else unit, window


def _listed(fields: dict[str, str], header: str, whole: RawQuota) -> Iterator[RawQuota]:
    """`Remaining: 0, 1985` with `Reset: 1, 1400000` is two quotas, which pair up by place."""
    counts, resets = fields[header].split(","), split_delays(whole.reset)
    if len(counts) == 1 or len(counts) != len(resets):
        yield whole
        return
    sizes = dict(enumerate(fields.get(header.replace("remaining", "limit"), "").split(",")))
    for place, (count, reset) in enumerate(zip(counts, resets, strict=True)):
        # A window of size 0 beside others is one that the plan does not limit.
        if read_remaining(sizes.get(place)) != 0:
            name = f"{whole.name}-{place + 1}" if place else whole.name
            yield whole._replace(name=name, remaining=read_remaining(count), reset=reset)


def _policies(value: str, source: str) -> Iterator[RawQuota]:
    """Read `"default";r=50;t=30, ...`, or an earlier draft's `remaining=50, reset=30`."""
    for label, text in _POLICY.findall(value) or [(REQUESTS, value)]:
        name, given = _spelling(label.strip('"')), dict(_PARAMETER.findall(text))
        unit = "tokens" if "tokens" in name else REQUESTS
        remaining = read_remaining(given.get("r", given.get("remaining")))
        yield RawQuota(name, unit, source, remaining, given.get("t", given.get("reset", "")))

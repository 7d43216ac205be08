"""Values as a terminal shows them. Users' text stays text."""

from __future__ import annotations

import json
import re

from throttle.rules.keys import Key
from throttle.rules.quantities import format_number, split_span

UNKNOWN = "-"

_BARE_KEY = re.compile(r"[\w.@:/+=-]+")
_CREDENTIALS = re.compile(r"(?<=://)([^:/@\s]*):\S*@")


def plain(value: object) -> str:
    """Spell out escape codes, line breaks and all else that is invisible, as JSON does."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in str(value))


def key_text(key: Key) -> str:
    """Write a simple key as `--key` takes it, and any other as `--key-json` does."""
    if isinstance(key, str) and key != "null" and _BARE_KEY.fullmatch(key):
        return key
    return json.dumps(key, ensure_ascii=False)


def span(seconds: float | None) -> str:
    """Write a length of time in its two largest units, as `--for` takes it."""
    if seconds is None:
        return UNKNOWN
    return "".join(f"{format_number(amount)}{unit[0]}" for amount, unit in split_span(seconds))


def lasting(seconds: float | None, otherwise: str) -> str:
    return otherwise if seconds is None else f"for {span(seconds)}"


def pace(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 10 else f"{per_second:.2g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cause(error: BaseException) -> str:
    """Name another library's error in one line, without the passwords in its URLs."""
    text = _CREDENTIALS.sub(r"\1:**@", " ".join(str(error).split()))
    return f"{type(error).__name__}: {text}".rstrip(".: ")

"""Key values, in the one form that all processes agree on."""

from __future__ import annotations

import hashlib
import json
from decimal import Decimal
from enum import Enum
from uuid import UUID

from throttle.rules.quantities import finite, show

Key = str | None | tuple["Key", ...]

LONGEST_TEXT = 200
DEEPEST_TUPLE = 4
MOST_PARTS = 32


def shorten(text: str) -> str:
    """Bound a text by ending it in a digest. The short form names the same key."""
    if len(text) <= LONGEST_TEXT:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"{text[:150]}…{digest[:32]}"


def to_key(value: object) -> Key:
    """Return the key for a value, or raise ValueError. `7`, `7.0` and `"7"` are one key."""
    if type(value) is str:
        return shorten(value)
    parts = 0

    def convert(part: object, depth: int) -> Key:
        nonlocal parts
        if not isinstance(part, tuple | list):  # JSON turns tuples into lists.
            return _scalar(part)
        parts += len(part)
        if depth == DEEPEST_TUPLE or parts > MOST_PARTS:
            raise ValueError(
                f"a key may have {MOST_PARTS} parts, in tuples {DEEPEST_TUPLE} deep, "
                f"and {show(value)} has more"
            )
        return tuple(convert(item, depth + 1) for item in part)

    return convert(value, 0)


def parse_key(text: str) -> Key:
    """Read a key as it is shown, bare or as JSON, or raise ValueError."""
    try:
        return to_key(json.loads(text) if text == "null" or text.startswith(('"', "[")) else text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _scalar(value: object) -> str | None:
    if isinstance(value, Enum):
        value = value.value
    if value is None:
        return None
    if isinstance(value, str | int | UUID):
        return shorten(str(value))
    if (number := finite(value)) is not None:
        if isinstance(value, Decimal) and not _is_plain(value, number):
            return shorten(_all_digits(value))
        return shorten(str(int(value)) if number.is_integer() else repr(number))  # type: ignore[call-overload]
    raise ValueError(f"a key is text, a number, a UUID, None or a tuple, not {show(value)}")


def _is_plain(value: Decimal, number: float) -> bool:
    """Whether an int or a float names the same number, and so must be the same key."""
    return value in (value.to_integral_value(), Decimal(repr(number)), Decimal.from_float(number))


def _all_digits(value: Decimal) -> str:
    """Leave out trailing zeros. `normalize` would also round."""
    digits, mark, exponent = str(value).upper().partition("E")
    return f"{digits.rstrip('0').rstrip('.') if '.' in digits else digits}{mark}{exponent}"


def has_none(key: Key) -> bool:
    return any(map(has_none, key)) if isinstance(key, tuple) else key is None

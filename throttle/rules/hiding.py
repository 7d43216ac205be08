"""Whether a job's arguments are hidden, as its producer says in the stamp of jobs/stamps.py."""

from __future__ import annotations

import re
from collections.abc import Iterator

from throttle.rules.selectors import Values

_STAMP, _MARK = "throttle_sent", " hidden"
_WORD = re.compile("[A-Za-z0-9]+")
# Celery's own text of the arguments has every value that is this deep, unless it is this long.
_SHOWN_LEVELS, _WHOLE_LENGTH = 2, 1000


def hides_arguments(headers: Values) -> bool:
    """`headers` may also be a running task's request, of which an ordinary task's has no stamp."""
    stamp = headers.get(_STAMP)
    if isinstance(stamp, str):
        return stamp.endswith(_MARK)
    return bool(headers) and any(
        _omits_text(headers.get(f"{name}repr"), headers.get(name)) for name in ("args", "kwargs")
    )


def with_hidden_arguments(headers: Values) -> Values:
    return {**headers, _STAMP: _MARK}


def _omits_text(shown: object, arguments: object) -> bool:
    if not isinstance(shown, str) or len(shown) >= _WHOLE_LENGTH:
        return False
    texts = _texts(arguments, _SHOWN_LEVELS)
    return any(word[0] not in shown for text in texts for word in _WORD.finditer(text))


def _texts(value: object, levels: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif levels and isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part, levels - 1)

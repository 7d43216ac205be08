"""Whether a job's arguments are hidden, as its producer says in the stamp of jobs/stamps.py."""

from __future__ import annotations

from throttle.rules.selectors import Values

_STAMP, _MARK = "throttle_sent", " hidden"


def hides_arguments(headers: Values) -> bool:
    stamp = headers.get(_STAMP)
    return isinstance(stamp, str) and stamp.endswith(_MARK)


def with_hidden_arguments(headers: Values) -> Values:
    return {**headers, _STAMP: _MARK}

"""`Unique`: which jobs are repeats of each other."""

from __future__ import annotations

import hashlib
import io
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import count
from typing import Literal
from uuid import UUID

from throttle.errors import InvalidRule
from throttle.rules.app_headers import app_headers
from throttle.rules.keys import has_none, to_key
from throttle.rules.quantities import Duration, parse_choice, parse_duration
from throttle.rules.selectors import Picker, Selector, Values, compile_selector

MOST_VALUES = 10_000  # Spelling out more would hold up the worker's loop.


def _digest_of_call(arguments: Values, headers: Values) -> str:
    own = app_headers(headers)
    try:
        whole = [arguments, own] if own else arguments
        return _digest(_canonical(whole, iter(range(MOST_VALUES))).encode())
    except _TooLarge:
        return _digest(_pickled([sorted(arguments.items()), sorted(own.items())]))


_WHOLE_CALL = Picker(_digest_of_call, "(all arguments)", "*")


@dataclass(frozen=True, init=False)
class Unique:
    """Let at most one job with this `key` wait in a line. `True` stands for the whole call.

    A repeat takes the waiting job's place, and `keep` says whose message runs. `quiet` holds the
    job until no repeat has come for that long, and `within` caps that wait, from the first.

    With `until="finished"` it is a singleton: a repeat is skipped too while such a job runs, is
    deferred or is between retries. `keep` is then "first" by default, and otherwise "last".
    A job that cannot be skipped, such as one in a chain, waits until the other has finished.
    """

    key: Selector | Literal[True]
    keep: Literal["last", "first"]
    quiet: float  # Seconds, as is `within`.
    within: float | None
    until: Literal["started", "finished"]
    _picker: Picker = field(compare=False, repr=False)
    _parts: list[str] = field(compare=False, repr=False)  # The versions of a tuple's selectors.

    def __init__(
        self,
        key: Selector | Literal[True] = True,
        *,
        keep: Literal["last", "first"] | None = None,
        quiet: Duration = 0,
        within: Duration | None = None,
        until: Literal["started", "finished"] = "started",
    ) -> None:
        end = parse_choice(until, "until", ("started", "finished"))
        usual = "first" if end == "finished" else "last"
        parts = key if isinstance(key, tuple) else ()
        vars(self).update(
            key=key,
            keep=parse_choice(usual if keep is None else keep, "keep", ("last", "first")),
            quiet=parse_duration(quiet, "quiet"),
            within=None if within is None else parse_duration(within, "within"),
            until=end,
            _picker=_WHOLE_CALL if key is True else compile_selector(key, "unique"),
            _parts=[compile_selector(x, "unique").version for x in parts],
        )
        if within is not None and not self.quiet:
            raise InvalidRule(
                "within= caps the wait that quiet= causes. Add quiet=, or leave within= out."
            )

    def _decides(self, picker: Picker) -> bool:
        """Whether all jobs with one value get the same from this other selector."""
        return self.key is True or picker.version in (self._picker.version, *self._parts)

    def _value(self, picked: object) -> str | None:
        """Return what repeats share, or None for a job that merges with nothing."""
        if self.key is True:
            return str(picked)
        key = to_key(picked)
        return None if has_none(key) else _digest(_canonical(key, count()).encode())


def to_unique(value: Unique | Selector | bool | None) -> Unique | None:
    if value is None or value is False:
        return None
    if value is Unique:
        raise InvalidRule("unique=Unique lacks its brackets. Write Unique(), or just True.")
    return value if isinstance(value, Unique) else Unique(value)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _pickled(value: object) -> bytes:
    """This is quick, and tells apart all that differs. It also tells apart two orders of a dict."""
    pickler = pickle.Pickler(output := io.BytesIO(), 4)
    pickler.fast = True  # Otherwise it would matter which equal values are one object.
    pickler.dump(value)
    return output.getvalue()


class _TooLarge(Exception):
    pass


def _canonical(value: object, budget: Iterator[int]) -> str:
    """Return a text that different arguments never share, since a merged job does not run.

    Each value takes one item from the budget.
    """
    if next(budget, None) is None:
        raise _TooLarge
    if isinstance(value, Mapping):
        items = (f"{_canonical(k, budget)}:{_canonical(v, budget)}" for k, v in value.items())
        return f"{{{','.join(sorted(items))}}}"
    if isinstance(value, list | tuple):  # JSON turns tuples into lists.
        return f"[{','.join(_canonical(item, budget) for item in value)}]"
    if isinstance(value, set | frozenset):
        return f"set({','.join(sorted(_canonical(item, budget) for item in value))})"
    if isinstance(value, str | bytes | int | float | Decimal | UUID | timedelta | None):
        return repr(value)
    if isinstance(value, date | time):
        return f"time({value.isoformat()})"
    return f"object({pickle.dumps(value, 4).hex()})"  # A repr may leave out what differs.

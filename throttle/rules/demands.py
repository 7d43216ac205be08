"""What one job or caller asks of its rules."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Literal, NamedTuple, TypeVar

from throttle.errors import InvalidJob
from throttle.rules.keys import Key, to_key
from throttle.rules.kinds import Rule, to_cost
from throttle.rules.limits import Limit
from throttle.rules.quantities import finite, show
from throttle.rules.selectors import Picker, Values

T = TypeVar("T")
LIGHTEST, HEAVIEST = 0.001, 1000


class Demand(NamedTuple):
    name: str
    rule: Rule
    key: Key  # Meaningless if the rule has no key.
    cost: float
    limit: Limit | Literal["unlimited"] | None = None  # From `sized_by`. None is the declared one.


def find_demands(rules: list[tuple[str, Rule]], arguments: Values, headers: Values) -> list[Demand]:
    """Run the selectors of these named rules. A rule that costs 0 is left out."""
    demands = []
    for name, rule in rules:
        if rule._cost:
            cost = select(rule._cost, to_cost, arguments, headers, f"cost for {name}")
        else:
            cost = float(rule.cost)  # type: ignore[arg-type]
        if cost:
            key = select_key(rule._key, arguments, headers, f"key for {name}")
            limit = select_limit(name, rule, arguments, headers) if rule._sized_by else None
            demands.append(Demand(name, rule, key, cost, limit))
    return demands


def select_limit(
    name: str, rule: Rule, arguments: Values, headers: Values
) -> Limit | Literal["unlimited"] | None:
    if not rule._sized_by:
        return None
    check = partial(_to_limit, rule._limit)
    return select(rule._sized_by, check, arguments, headers, f"limit for {name}")


def _to_limit(declared: Limit, size: object) -> Limit | Literal["unlimited"] | None:
    if size is None:
        return None
    return _read_limit(declared, size) if isinstance(size, str) else declared.with_size(size)


@lru_cache(maxsize=1024)
def _read_limit(declared: Limit, size: str) -> Limit | Literal["unlimited"]:
    if size.strip().lower() == "unlimited":
        return "unlimited"
    return declared.with_size(size)


def to_weight(value: object) -> float:
    weight = 1.0 if value is None else finite(value)
    if weight is None or not LIGHTEST <= weight <= HEAVIEST:
        raise ValueError(f"a weight is a number from {LIGHTEST} to {HEAVIEST:,}, not {show(value)}")
    return weight


def select_key(picker: Picker | None, arguments: Values, headers: Values, what: str) -> Key:
    return select(picker, to_key, arguments, headers, what) if picker else None


def select(
    picker: Picker, check: Callable[[object], T], arguments: Values, headers: Values, what: str
) -> T:
    try:
        return check(picker.pick(arguments, headers))
    except (
        Exception,
        SystemExit,
        CancelledError,
    ) as error:  # It runs in the worker's main process.
        raise InvalidJob(
            f"This job has no {what}. The selector {picker.label} gave {type(error).__name__}: "
            f"{str(error)[:500].rstrip('.')}. Correct it, or the arguments."
        ) from error

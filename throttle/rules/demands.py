"""What one job or caller asks of its rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from throttle.errors import InvalidJob
from throttle.rules.keys import Key, to_key
from throttle.rules.kinds import Rule, to_cost
from throttle.rules.selectors import Picker, Values

T = TypeVar("T")


class Demand(NamedTuple):
    name: str
    rule: Rule
    key: Key  # Meaningless if the rule has no key.
    cost: float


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
            demands.append(Demand(name, rule, key, cost))
    return demands


def select_key(picker: Picker | None, arguments: Values, headers: Values, what: str) -> Key:
    return select(picker, to_key, arguments, headers, what) if picker else None


def select(
    picker: Picker, check: Callable[[object], T], arguments: Values, headers: Values, what: str
) -> T:
    try:
        return check(picker.pick(arguments, headers))
    except Exception as error:
        raise InvalidJob(
            f"This job has no {what}. The selector {picker.label} gave {type(error).__name__}: "
            f"{error}. Correct it, or the arguments."
        ) from error

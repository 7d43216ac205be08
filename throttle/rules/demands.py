"""What one job or caller asks of its rules."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from traceback import extract_tb
from typing import NamedTuple, TypeVar

from throttle.errors import InvalidJob
from throttle.rules.hiding import hides_arguments, with_hidden_arguments
from throttle.rules.keys import Key, to_key
from throttle.rules.kinds import Rule, spec_of, to_cost
from throttle.rules.limits import Limit
from throttle.rules.pools import AnyOf, KeyHolder
from throttle.rules.quantities import finite, show
from throttle.rules.selectors import Picker, Values
from throttle.rules.texts import printable

T = TypeVar("T")
LIGHTEST, HEAVIEST = 0.001, 1000
_NOTHING = object()


class Demand(NamedTuple):
    name: str
    rule: Rule
    key: Key  # Meaningless if the rule has no key. Under AnyOf, it is None until it is chosen.
    cost: float
    limit: Limit | None = None  # From `sized_by`. None is the declared one.
    hides: bool = False  # Its key comes from arguments that the producer has hidden.

    @property
    def pool(self) -> AnyOf | None:
        """The pool from which its key has yet to be chosen."""
        return spec_of(self.rule).pool if self.key is None else None


def pool_of(demands: Sequence[Demand]) -> AnyOf | None:
    for demand in demands:
        if demand.pool:
            return demand.pool
    return None


def with_key(demands: list[Demand], key: Key) -> list[Demand]:
    """Return the demands, now that their pool has given them this key."""
    return [each._replace(key=key) if each.pool else each for each in demands]


def with_key_of(holder: KeyHolder, demands: list[Demand]) -> list[Demand]:
    """Give demands the key of a job or block. One that cost its pool nothing uses `chosen`."""
    if not (pool := pool_of(demands)):
        return demands
    key = holder.key_from(pool)
    return with_key(demands, to_key(pool.chosen) if key is None else key)


def find_demands(
    rules: list[tuple[str, Rule]], arguments: Values, headers: Values, cost: float | None = None
) -> list[Demand]:
    """Run the selectors of these named rules. A rule that costs 0 is left out.

    `cost` replaces the rules' own.
    """
    demands, is_hidden = [], hides_arguments(headers)
    for _, rule in rules:
        if spec_of(rule).limit.show_keys is False:  # Any selector's error may quote that key.
            headers = with_hidden_arguments(headers)
    for name, rule in rules:
        spec = spec_of(rule)
        if cost is not None:
            units = cost
        elif spec.cost:
            units = select(spec.cost, to_cost, arguments, headers, f"cost for {name}")
        else:
            units = float(rule.cost)  # type: ignore[arg-type]
        if units:
            key = select_key(spec.key, arguments, headers, f"key for {name}")
            limit = select_limit(name, rule, arguments, headers) if spec.sized_by else None
            hides = is_hidden and spec.key_reads_arguments
            demands.append(Demand(name, rule, key, units, limit, hides))
    return demands


def select_limit(name: str, rule: Rule, arguments: Values, headers: Values) -> Limit | None:
    spec = spec_of(rule)
    if not spec.sized_by:
        return None
    check = partial(_to_limit, spec.limit)
    return select(spec.sized_by, check, arguments, headers, f"limit for {name}")


def _to_limit(declared: Limit, size: object) -> Limit | None:
    if size is None:
        return None
    return _read_limit(declared, size) if isinstance(size, str) else declared.with_size(size)


@lru_cache(maxsize=1024)
def _read_limit(declared: Limit, size: str) -> Limit:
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
    picked: object = _NOTHING
    try:
        picked = picker.pick(arguments, headers)
        return check(picked)
    except (Exception, SystemExit, CancelledError) as error:  # It runs in a worker's main process.
        if not hides_arguments(headers):
            problem = f"gave {type(error).__name__}: {str(error)[:500].rstrip('.')}"
            raise _invalid(picker, what, problem) from error
        problem = _without_values(picker, arguments, picked, error)
        # A worker must be able to tell the exit of its own signal handler.
        leaving = _bare_exit(error) if isinstance(error, SystemExit) else None
    raise _invalid(picker, what, problem) from leaving  # Out here, the error is not its context.


def _invalid(picker: Picker, what: str, problem: str) -> InvalidJob:
    return InvalidJob(
        f"This job has no {printable(what)}. The selector {picker.label} {problem}. "
        "Correct it, or the arguments."
    )


def _without_values(picker: Picker, arguments: Values, picked: object, error: BaseException) -> str:
    if missing := sorted(picker.needs - arguments.keys()):
        return f"lacks the argument {missing[0]!r}"
    if picked is not _NOTHING:
        return f"gave a {type(picked).__name__} that will not do, and whose value is hidden"
    place = extract_tb(error.__traceback__)[-1]
    return f"gave {type(error).__name__} at {place.filename}:{place.lineno}, whose text is hidden"


def _bare_exit(error: SystemExit) -> SystemExit:
    return type(error)(error.code if isinstance(error.code, int) else 1)

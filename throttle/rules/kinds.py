"""The six rules."""

from __future__ import annotations

from dataclasses import FrozenInstanceError, dataclass, field
from datetime import tzinfo
from typing import TYPE_CHECKING, ClassVar, TypedDict

from throttle.errors import InvalidJob, InvalidRule
from throttle.rules.keys import LONGEST_TEXT
from throttle.rules.limits import Limit, parse_zone
from throttle.rules.permits import current_permits
from throttle.rules.quantities import (
    LARGEST_COUNT,
    Duration,
    finite,
    format_period,
    parse_count,
    parse_duration,
    show,
)
from throttle.rules.selectors import Header, Picker, Selector, compile_selector

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Options(TypedDict, total=False):
    key: Selector | None
    cost: float | Selector
    name: str | None
    max_waiting: int | None


class RateOptions(Options, total=False):
    margin: Duration | None


def to_cost(value: object) -> float:
    cost = finite(value)
    if cost is None or not 0 <= cost <= LARGEST_COUNT:
        raise ValueError(f"a cost is a number from 0 to {LARGEST_COUNT:,}, not {show(value)}")
    return cost


@dataclass(init=False, repr=False, unsafe_hash=True)
class Rule:
    """What all rules share. Rules are immutable values, checked when made."""

    _KIND: ClassVar[str]

    name: str | None
    key: Selector | None
    cost: float | Selector
    _limit: Limit
    _key: Picker | None = field(compare=False)
    _cost: Picker | None = field(compare=False)

    def _declare(
        self, size: object, options: RateOptions | Options, burst: object = None, tz: str = ""
    ) -> None:
        if unknown := sorted(set(options) - set(RateOptions.__annotations__)):
            raise InvalidRule(
                f"{type(self).__name__} takes no {unknown[0]}=. Rules take key, cost, name, "
                "max_waiting and margin. Only TokenBucket takes burst, and only FixedWindow tz."
            )
        margin, depth = options.get("margin"), options.get("max_waiting")
        if depth is not None:
            depth = int(parse_count(depth, "max_waiting", whole=True, zero=True))
        limit = Limit(
            self._KIND,
            tz=tz or None,
            chosen_margin=None if margin is None else parse_duration(margin, "margin"),
            max_waiting=depth,
        )
        key, cost = options.get("key"), options.get("cost", 1)
        vars(self).update(
            name=_check_name(options.get("name")),
            key=key,
            cost=cost,
            _limit=limit.resized(size, burst),
            _key=None if key is None else compile_selector(key, "key"),
            _cost=_compile_cost(cost),
        )
        if not self._cost and to_cost(cost) > self._limit.largest_cost:
            raise InvalidRule(f"No job of cost {cost} could ever pass {self!r}. Raise its size.")

    def _name_on(self, task: str) -> str:
        """Return the rule's name. One that is made up survives a change of count or burst."""
        if self.name:
            return self.name
        period = f"/{format_period(self._limit.period)}" if self._limit.period else ""
        key = f":{self._key.label}" if self._key else ""
        return f"{task}:{self._KIND.replace('_', '-')}{period}{key}"

    def settle(self, actual_cost: float | str) -> None:
        """Replace the estimated cost with the real one: a refund, or a debt.

        It applies to the innermost `acquire` of this rule, else to the running job, and else
        does nothing. The last call wins.
        """
        try:
            is_text = isinstance(actual_cost, str)  # As in a response's header.
            cost = to_cost(parse_count(actual_cost, "cost", zero=True) if is_text else actual_cost)
        except ValueError as error:
            raise InvalidJob(f"Cannot settle {self!r}: {error}.") from None
        for permit in reversed(current_permits.get()):
            if permit.settle(self, cost):
                return

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"Rules are immutable, so {name} cannot be set. Use an override.")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"Rules are immutable, so {name} cannot be deleted.")

    def __repr__(self) -> str:
        key = f", key={self._key.label}" if self._key else ""
        name = f", name={self.name!r}" if self.name else ""
        return f"{type(self).__name__}({self._limit}{key}{name})"


def _check_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and name.strip() and len(name) <= LONGEST_TEXT):
        return name
    raise InvalidRule(f"name={show(name)} must be text of 1 to {LONGEST_TEXT} characters.")


def _compile_cost(cost: object) -> Picker | None:
    if isinstance(cost, str | Header) or callable(cost):
        return compile_selector(cost, "cost")
    try:
        to_cost(cost)
    except ValueError as error:
        raise InvalidRule(f"cost= takes a number or one selector: {error}.") from None
    return None


class LeakyBucket(Rule):
    """An even pace: `"100/s"` is one start every 10 ms. Idle time earns nothing."""

    _KIND = "leaky_bucket"

    def __init__(self, rate: str, **options: Unpack[RateOptions]) -> None:
        self._declare(rate, options)


class TokenBucket(Rule):
    """Starts full, refills at the rate, and holds at most `burst`."""

    _KIND = "token_bucket"

    def __init__(
        self, rate: str, *, burst: float | None = None, **options: Unpack[RateOptions]
    ) -> None:
        if burst is None:
            raise InvalidRule(
                f"TokenBucket({show(rate)}) needs burst=, the most that may start at once. "
                "For no bursts at all, use LeakyBucket."
            )
        self._declare(rate, options, burst=burst)


class FixedWindow(Rule):
    """A count that resets on the clock of `tz`."""

    _KIND = "fixed_window"

    def __init__(
        self, rate: str, *, tz: str | tzinfo = "UTC", **options: Unpack[RateOptions]
    ) -> None:
        self._declare(rate, options, tz=parse_zone(tz))


class SlidingWindow(Rule):
    """Never over the count in any window and at most 5% under it, in constant memory."""

    _KIND = "sliding_window"

    def __init__(self, rate: str, **options: Unpack[RateOptions]) -> None:
        self._declare(rate, options)


class SlidingLog(Rule):
    """Exactly the count in any window, by remembering each start."""

    _KIND = "sliding_log"

    def __init__(self, rate: str, **options: Unpack[RateOptions]) -> None:
        self._declare(rate, options)


class Concurrency(Rule):
    """At most `limit` running at once."""

    _KIND = "concurrency"

    def __init__(self, limit: int, **options: Unpack[Options]) -> None:
        if "margin" in options:
            raise InvalidRule("Concurrency has no period, so it takes no margin=. Leave it out.")
        self._declare(limit, options)

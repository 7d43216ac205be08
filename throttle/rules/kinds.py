"""The six rules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import FrozenInstanceError, dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from throttle.errors import InvalidJob, InvalidRule
from throttle.rules.adapt import to_adapt
from throttle.rules.delays import Delay
from throttle.rules.following import Complaints, read_report
from throttle.rules.headers import Headers
from throttle.rules.keys import LONGEST_TEXT
from throttle.rules.options import (
    ConcurrencyOptions,
    LeakyOptions,
    TokenOptions,
    WindowOptions,
    check_keywords,
    make_limit,
)
from throttle.rules.permits import innermost_first
from throttle.rules.pools import AnyOf
from throttle.rules.quantities import LARGEST_COUNT, Duration, finite, parse_count, show
from throttle.rules.selectors import (
    Header,
    Host,
    Picker,
    Selector,
    compile_selector,
    compile_single,
)
from throttle.rules.specs import RuleSpec

if TYPE_CHECKING:
    from typing_extensions import Unpack


def to_cost(value: object) -> float:
    cost = finite(value)
    if cost is None or not 0 <= cost <= LARGEST_COUNT:
        raise ValueError(f"a cost is a number from 0 to {LARGEST_COUNT:,}, not {show(value)}")
    return cost


def _read_cost(text: str) -> float:
    """Read a cost from a reply's header. A machine's "1.500" has no thousands in it."""
    try:
        return float(text)
    except ValueError:
        return parse_count(text, "cost", zero=True)


@dataclass(init=False, repr=False, unsafe_hash=True)
class Rule:
    """What all rules share. Rules are immutable values, checked when made."""

    _KIND: ClassVar[str]
    _KEYWORDS: ClassVar[frozenset[str]] = WindowOptions.__optional_keys__

    name: str | None
    key: Selector | Host | AnyOf | None
    cost: float | Selector
    sized_by: Selector | None
    _spec: RuleSpec
    _complaints: Complaints = field(compare=False)

    def _declare(self, size: object, options: Mapping[str, Any], burst: object = None) -> None:
        check_keywords(type(self).__name__, options, self._KEYWORDS)
        key, cost, sized_by = options.get("key"), options.get("cost", 1), options.get("sized_by")
        adapt, per_host = to_adapt(options.get("adapt")), isinstance(key, Host)
        pool = key if isinstance(key, AnyOf) else None
        name = _check_name(options.get("name"))
        spec = RuleSpec(
            limit=make_limit(self._KIND, size, burst, adapt, options),
            adapt=adapt,
            per_host=per_host,
            pool=pool,
            key=None if key is None or per_host or pool else compile_selector(key, "key"),
            cost=_compile_cost(cost),
            sized_by=None if sized_by is None else compile_single(sized_by, "sized_by"),
            has_cost="cost" in options,
        )
        vars(self).update(
            name=name,
            key=key,
            cost=cost,
            sized_by=sized_by,
            _spec=spec,
            _complaints=Complaints(),
        )
        if not spec.cost:
            self._check_fit(to_cost(cost))

    def _check_fit(self, cost: float) -> None:
        reserve = self._spec.limit.reserve or 0
        limits, pool = self._spec.limit.sizes(), self._spec.pool
        if pool and self._spec.limit.limits:  # It is enough to fit one key.
            own = [self._spec.limit.of_key(key) or self._spec.limit for key in pool._keys]
            limits = [max(own, key=lambda limit: limit.largest_cost)]
        for limit in limits:
            if cost > limit.largest_cost - reserve:
                at = "" if limit is self._spec.limit else f" while it is {limit}"
                kept = f", with {reserve:g} in reserve" if reserve else ""
                raise InvalidRule(
                    f"No job of cost {self.cost} could ever pass {self!r}{at}{kept}. "
                    "Raise its size."
                )

    @property
    def limit(self) -> str:
        """The declared limit, as `status` shows it: "2/s, burst 40", or "5 at once"."""
        return str(self._spec.limit)

    def spend(self, cost: float | None = None, *, timeout: Duration | None = "10s") -> None:
        """Wait for one more permit of the running job or the innermost `acquire`, under its key.

        Call it before each call: the job's or the block's own permit pays for the first. After
        `timeout`, a job that has a checkpoint or has made no call goes back to its line, and any
        other gets RateLimited. Outside a worker and a block it does nothing.
        """
        # A rule is a plain value, and `import throttle` must not bring in the store.
        import_module("throttle.client.spending").spend(self, cost, timeout)

    def settle(self, actual_cost: float | str) -> None:
        """Replace the estimated cost with the real one: a refund, or a debt.

        It applies to the innermost `acquire` of this rule, else to the running job, and else
        does nothing. The last call wins.
        """
        try:
            cost = to_cost(_read_cost(actual_cost) if isinstance(actual_cost, str) else actual_cost)
        except ValueError as error:
            raise InvalidJob(f"Cannot settle {self!r}: {error}.") from None
        for permit in innermost_first():
            if permit.settle(self, cost):
                return

    def follow(
        self,
        headers: Headers | None = None,
        *,
        quota: str | None = None,
        remaining: float | str | None = None,
        resets_in: Delay | None = None,
    ) -> None:
        """Lower the limiter to what the provider says is left, since others spend its quota too.

        `quota` picks among the reply's quotas by unit or by name, such as "tokens". It finds its
        limiter as `settle` does. What is absent or unreadable is logged, and changes nothing.
        """
        if not self._spec.limit.period:
            raise InvalidRule(f"{self!r} has no quota to follow. Call follow() on a rate rule.")
        try:
            quotas, unreadable = read_report(headers, quota, remaining, resets_in)
        except ValueError as error:
            self._complaints.log(self, f"has nothing to follow, and stays as it is: {error}")
            return
        if unreadable:
            problem = f"cannot read the reset {show(unreadable[0])}, and follows the count alone"
            self._complaints.log(self, problem)
        for permit in innermost_first():
            if permit.follow(self, quotas):
                return

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"Rules are immutable, so {name} cannot be set. Use an override.")

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"Rules are immutable, so {name} cannot be deleted.")

    def __repr__(self) -> str:
        key = f", key={self._spec.key_label}" if self._spec.key_label else ""
        name = f", name={self.name!r}" if self.name else ""
        return f"{type(self).__name__}({self._spec.limit}{key}{name})"


def spec_of(rule: Rule) -> RuleSpec:
    """It is no attribute, since all of a rule's public names are promised to users."""
    return rule._spec


def name_on(rule: Rule, task: str) -> str:
    return rule.name or spec_of(rule).default_name(task)


def _check_name(name: object) -> str | None:
    if name is None or (isinstance(name, str) and name.strip() and len(name) <= LONGEST_TEXT):
        return name
    raise InvalidRule(f"name={show(name)} must be text of 1 to {LONGEST_TEXT} characters.")


def _compile_cost(cost: object) -> Picker | None:
    if isinstance(cost, str | Header | Host | AnyOf) or callable(cost):
        return compile_selector(cost, "cost")
    try:
        to_cost(cost)
    except ValueError as error:
        raise InvalidRule(f"cost= takes a number or one selector: {error}.") from None
    return None


class LeakyBucket(Rule):
    """An even pace: `"100/s"` is one start every 10 ms. Idle time earns nothing."""

    _KIND = "leaky_bucket"
    _KEYWORDS = LeakyOptions.__optional_keys__

    def __init__(self, rate: str, **options: Unpack[LeakyOptions]) -> None:
        self._declare(rate, options)


class TokenBucket(Rule):
    """Starts full, refills at the rate, and holds at most `burst`."""

    _KIND = "token_bucket"
    _KEYWORDS = TokenOptions.__optional_keys__

    def __init__(
        self, rate: str, *, burst: float | None = None, **options: Unpack[TokenOptions]
    ) -> None:
        if burst is None:
            raise InvalidRule(
                f"TokenBucket({show(rate)}) needs burst=, the most that may start at once. "
                "For no bursts at all, use LeakyBucket."
            )
        self._declare(rate, options, burst=burst)


class FixedWindow(Rule):
    """A count that resets on the clock of `tz`, which is UTC by default."""

    _KIND = "fixed_window"

    def __init__(self, rate: str, **options: Unpack[WindowOptions]) -> None:
        self._declare(rate, options)


class SlidingWindow(Rule):
    """Never over the count in any window and at most 5% under it, in constant memory."""

    _KIND = "sliding_window"

    def __init__(self, rate: str, **options: Unpack[WindowOptions]) -> None:
        self._declare(rate, options)


class SlidingLog(Rule):
    """Exactly the count in any window, by remembering each start."""

    _KIND = "sliding_log"

    def __init__(self, rate: str, **options: Unpack[WindowOptions]) -> None:
        self._declare(rate, options)


class Concurrency(Rule):
    """At most `limit` running at once."""

    _KIND = "concurrency"
    _KEYWORDS = ConcurrencyOptions.__optional_keys__

    def __init__(self, limit: int | str, **options: Unpack[ConcurrencyOptions]) -> None:
        self._declare(limit, options)

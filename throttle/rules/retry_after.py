"""`RetryAfter`: how a task passes on the downstream's request to stop."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

from throttle.errors import InvalidRule, ThrottleError
from throttle.rules.delays import Delay, read_delay
from throttle.rules.headers import Headers, find_delay, provider_time
from throttle.rules.keys import shorten
from throttle.rules.kinds import Rule
from throttle.rules.quantities import Duration, parse_count, parse_duration, show

logger = logging.getLogger("throttle")
FIRST_BACKOFF = 1.0
LONGEST_BACKOFF = 300.0
SHORTEST = 0.001
TRUSTED_SHORT_WAITS = 10  # How often in a row a wait under FIRST_BACKOFF is taken at its word.


class RetryAfter(ThrottleError):
    """Pause this job's limiters on every worker, and put the job back in its place.

    `delay` is a duration, a moment, a `Retry-After` header's value, or all of a reply's headers.
    None, zero, a moment that has passed, or what cannot be read, backs off exponentially from
    `backoff`. `rule` narrows the pause to one or several rules, or their names. With
    `keep_place=False` only this job waits, and the rest of its line goes on. `max_deliveries`
    replaces `throttle_max_deliveries` for this job, and so does `give_up_after`, which is the time
    from its first return.
    """

    def __init__(
        self,
        delay: Delay | Headers | None = None,
        *,
        rule: Rule | str | Iterable[Rule | str] | None = None,
        keep_place: bool = True,
        max_deliveries: int | None = None,
        give_up_after: Duration | None = None,
        backoff: Duration = "1s",
    ) -> None:
        if not isinstance(keep_place, bool):
            raise InvalidRule(f"keep_place={show(keep_place)} must be True or False.")
        if max_deliveries is not None:
            max_deliveries = int(parse_count(max_deliveries, "max_deliveries", whole=True))
        self.keep_place = keep_place
        self.max_deliveries = max_deliveries
        self.give_up_after = None
        if give_up_after is not None:
            self.give_up_after = _read_length(give_up_after, "give_up_after")
        self.backoff = _read_length(backoff, "backoff")
        self.delay = _read_delay(delay)
        super().__init__(self.delay)
        self._rules = None if rule is None else _read_rules(rule)

    def __str__(self) -> str:
        wait = "for a while" if self.delay is None else f"for {self.delay:g} s"
        return f"The downstream asked to stop {wait}."

    def __reduce__(self) -> tuple[type[RetryAfter], tuple[float | None], dict[str, Any]]:
        # Rules may hold lambdas, which do not pickle.
        names = ("keep_place", "max_deliveries", "give_up_after", "backoff")
        return type(self), (self.delay,), {name: getattr(self, name) for name in names}

    def _names(self, name_of: Callable[[Rule], str | None]) -> list[str] | None:
        """Return the names of the rules to pause, or None for all."""
        if self._rules is None:
            return None
        names = (shorten(rule) if isinstance(rule, str) else name_of(rule) for rule in self._rules)
        return [name for name in names if name]

    def _seconds(self, earlier_refusals: int) -> float:
        if self.delay is None:
            return _backoff(self.backoff, earlier_refusals)
        # Tiny waits that never help would otherwise spend all of a job's deliveries in a moment.
        if self.delay < FIRST_BACKOFF and earlier_refusals >= TRUSTED_SHORT_WAITS:
            return _backoff(FIRST_BACKOFF, earlier_refusals - TRUSTED_SHORT_WAITS)
        return self.delay


def _backoff(first: float, step: int) -> float:
    return min(first * 2.0 ** min(step, 32), max(first, LONGEST_BACKOFF))


def _read_length(value: object, what: str) -> float:
    if (seconds := parse_duration(value, what)) < SHORTEST:
        raise InvalidRule(f"{what}={show(value)} is too short. Give 1 ms or more, or leave it out.")
    return seconds


def _read_rules(rule: object) -> list[Rule | str]:
    several = isinstance(rule, Iterable) and not isinstance(rule, str)
    rules: list[Any] = list(rule) if several else [rule]  # type: ignore[call-overload]
    if not all(isinstance(each, Rule | str) for each in rules):
        raise InvalidRule(f"rule={show(rule)} must be a rule, a rule's name, or several of them.")
    return rules


def _read_delay(delay: object) -> float | None:
    """A wait that is already over cannot be why the call was refused, so it counts as unknown."""
    try:
        if hasattr(delay, "items"):
            return find_delay(delay, provider_time(delay, time.time()))
        seconds = read_delay(delay, time.time())
        if seconds is None and delay is not None:
            raise ValueError(show(delay))
    except ValueError as error:
        logger.warning("RetryAfter cannot read %s as a time, so it backs off instead.", error)
        return None
    return seconds or None

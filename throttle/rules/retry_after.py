"""`RetryAfter`: how a task passes on the downstream's request to stop."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from typing import Any

from throttle.errors import InvalidRule, ThrottleError
from throttle.rules.keys import shorten
from throttle.rules.kinds import Rule
from throttle.rules.quantities import LONGEST, Duration, finite, parse_duration, show

FIRST_BACKOFF = 1.0
LONGEST_BACKOFF = 300.0


class RetryAfter(ThrottleError):
    """Pause this job's limiters on every worker, and put the job back in its place.

    `delay` is a duration or a `Retry-After` header's value. None or unreadable text backs off
    exponentially. `rule` narrows the pause to one or several rules, or their names.
    """

    def __init__(
        self,
        delay: Duration | bytes | datetime | None = None,
        *,
        rule: Rule | str | Iterable[Rule | str] | None = None,
    ) -> None:
        self.delay = _read_delay(delay)
        super().__init__(self.delay)
        self._rules = None if rule is None else _read_rules(rule)

    def __str__(self) -> str:
        wait = "for a while" if self.delay is None else f"for {self.delay:g} s"
        return f"The downstream asked to stop {wait}."

    def __reduce__(self) -> tuple[type[RetryAfter], tuple[float | None]]:
        return type(self), (self.delay,)  # Rules may hold lambdas, which do not pickle.

    def _names(self, name_of: Callable[[Rule], str | None]) -> list[str] | None:
        """Return the names of the rules to pause, or None for all."""
        if self._rules is None:
            return None
        names = (shorten(rule) if isinstance(rule, str) else name_of(rule) for rule in self._rules)
        return [name for name in names if name]

    def _seconds(self, earlier_refusals: int) -> float:
        if self.delay is not None:
            return self.delay
        return min(FIRST_BACKOFF * 2.0 ** min(earlier_refusals, 32), LONGEST_BACKOFF)


def _read_rules(rule: object) -> list[Rule | str]:
    several = isinstance(rule, Iterable) and not isinstance(rule, str)
    rules: list[Any] = list(rule) if several else [rule]  # type: ignore[call-overload]
    if not all(isinstance(each, Rule | str) for each in rules):
        raise InvalidRule(f"rule={show(rule)} must be a rule, a rule's name, or several of them.")
    return rules


def _read_delay(delay: object) -> float | None:
    if isinstance(delay, bytes):
        delay = delay.decode("latin-1")
    if isinstance(delay, str):
        with suppress(ValueError):
            return _read_delay(float(delay))
        with suppress(InvalidRule):
            return parse_duration(delay, "delay")
        try:
            delay = parsedate_to_datetime(delay[:100])
        except (ValueError, OverflowError):
            return None
    if isinstance(delay, datetime):  # An HTTP date without a zone is in GMT.
        delay = delay.replace(tzinfo=delay.tzinfo or timezone.utc).timestamp() - time.time()
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else finite(delay)
    if seconds is not None and seconds > LONGEST:  # A Unix time, as in X-RateLimit-Reset.
        seconds -= time.time()
    return None if seconds is None or seconds > LONGEST else max(seconds, 0.0)

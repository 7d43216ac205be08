"""What `rule.follow` makes of its arguments."""

from __future__ import annotations

import logging
import time

from throttle.rules.delays import read_delay
from throttle.rules.headers import LONGEST_NAME, find_quotas, provider_time, read_remaining
from throttle.rules.quantities import show
from throttle.rules.quotas import REQUESTS, Quota

logger = logging.getLogger("throttle")
REPEAT_AFTER = 60.0


def read_report(
    headers: object, quota: str | None, remaining: object, resets_in: object
) -> tuple[list[Quota], list[object]]:
    """Return the quotas, and any resets that could not be read. Or raise ValueError.

    A value that is given outright replaces that of the headers' quota with the least left.
    """
    now = provider_time(headers, time.time())
    left, reset = read_remaining(remaining), read_delay(resets_in, now)
    if left is None and (remaining is not None or headers is None):
        raise ValueError(f"remaining={show(remaining)} is not a count")
    try:
        quotas, unreadable = find_quotas(headers, quota, now)
    except ValueError:
        if left is None:
            raise
        quotas, unreadable = [Quota(left, name=str(quota or REQUESTS)[:LONGEST_NAME])], []
    least, *others = sorted(quotas, key=lambda each: (each.remaining, -(each.resets_in or 0)))
    if left is not None:
        least = least._replace(remaining=left)
    if reset is not None:
        return [least._replace(resets_in=reset), *others], []
    return [least, *others], [*unreadable] if resets_in is None else [resets_in]


class Complaints:
    """Logs what a rule cannot follow. Every reply may have the same fault, so repeats are rare."""

    def __init__(self) -> None:
        self._last = ("", 0.0)

    def log(self, rule: object, problem: str) -> None:
        now = time.monotonic()
        if problem != self._last[0] or now - self._last[1] > REPEAT_AFTER:
            self._last = problem, now
            logger.warning("%r %s.", rule, problem)

"""Signs that the downstream is overloaded, which an adaptive rule slows down for."""

from __future__ import annotations

from collections.abc import Iterable

from celery.exceptions import Retry

from throttle.rules.adapt import Adapt
from throttle.rules.kinds import Rule, spec_of


def strained_rules(
    rules: Iterable[tuple[str, Rule]], error: BaseException | None, seconds: float
) -> tuple[str, ...]:
    """Name the rules that slow down for a body that took this long, and perhaps raised `error`."""
    adaptive = {name: adapt for name, rule in rules if (adapt := spec_of(rule).adapt)}
    return tuple(name for name, adapt in adaptive.items() if _is_strained(adapt, error, seconds))


def _is_strained(adapt: Adapt, error: BaseException | None, seconds: float) -> bool:
    if adapt.slower_than is not None and seconds > adapt.slower_than:
        return True
    if isinstance(error, Retry):  # `self.retry()` stands for the error that it was called on.
        error = error.exc or error.__context__
    return isinstance(error, adapt.on)

"""Every error that the package raises.

A result backend rebuilds an exception from its `args`, so each one keeps all it knows there.
"""

from __future__ import annotations


class ThrottleError(Exception):
    """The root of this package's errors."""


class InvalidRule(ThrottleError, ValueError):
    """A declaration or a setting is wrong."""


class InvalidJob(ThrottleError):
    """A job can never start under its rules."""


class TooManyDeliveries(ThrottleError):
    """A job came back more often than `throttle_max_deliveries` allows."""


class UnknownRule(ThrottleError):
    """A target matches no rule and no throttled task."""


class StoreUnavailable(ThrottleError):
    """The store did not answer, or cannot be used."""


class Refusal(ThrottleError):
    """A rule said no. `retry_after` is in seconds, or None if that is unknown."""

    def __init__(self, message: str, rule: str = "", retry_after: float | None = None) -> None:
        super().__init__(message, rule, retry_after)
        self.rule = rule
        self.retry_after = retry_after

    def __str__(self) -> str:
        return str(self.args[0])


class BacklogFull(Refusal):
    """As many jobs wait under a rule as its `max_waiting` allows."""


class RateLimited(Refusal):
    """`Throttler.acquire` could not have its permits in time."""

"""An error as the store keeps it: one short line, which is safe to show."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from celery.exceptions import Reject

from throttle.formatting import cause, printable
from throttle.rules.demands import Demand
from throttle.rules.hiding import hides_arguments
from throttle.rules.kinds import Rule, spec_of
from throttle.rules.retry_after import RetryAfter
from throttle.rules.selectors import Values

LONGEST = 300


def error_text(error: BaseException, is_hidden: bool = False) -> str:
    """An error's message may quote hidden arguments or keys, so with those it is left out."""
    text = type(error).__name__
    if not is_hidden:
        with suppress(Exception):  # Its own __str__ may raise anything.
            text = _rejection(error) if isinstance(error, Reject) else cause(error)
    return cut(text)


def _rejection(error: Reject) -> str:
    """Its own text is the tuple of its arguments."""
    if isinstance(error.reason, BaseException):
        return f"{type(error).__name__}: {cause(error.reason)}"
    return cause(error, "" if error.reason is None else str(error.reason))


def cut(text: str) -> str:
    """Leave out the middle of a long text, since a wrapped error has its root at the end."""
    half = LONGEST // 2 - 2
    text = printable(text if len(text) <= LONGEST else text[:LONGEST] + text[-LONGEST:])
    return text if len(text) <= LONGEST else f"{text[:half]} … {text[-half:]}"


def cause_of(request: RetryAfter, is_hidden: bool = False) -> str:
    """Name the error that a RetryAfter was raised on, or else the RetryAfter itself."""
    error = request.__cause__ or (None if request.__suppress_context__ else request.__context__)
    return error_text(request) if error is None else error_text(error, is_hidden)


def job_has_secrets(rules: Iterable[tuple[str, Rule]], headers: Values) -> bool:
    """Whether a job's arguments or keys are hidden."""
    return hides_arguments(headers) or any(_hides_keys(rule) for _, rule in rules)


def has_hidden_keys(demands: Iterable[Demand]) -> bool:
    return any(each.hides or _hides_keys(each.rule) for each in demands)


def _hides_keys(rule: Rule) -> bool:
    return spec_of(rule).limit.show_keys is False

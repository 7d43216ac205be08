"""`recorded`: the calls of `settle`, `follow`, `spend` and `acquire` that some code makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from celery import current_task

from throttle.rules.declarations import throttled_task
from throttle.rules.kinds import Rule
from throttle.rules.permits import listeners
from throttle.rules.quotas import Quota


@dataclass(frozen=True)
class Feedback:
    """One call. A `follow` gives one for each quota that it read, and an `acquire` for each rule.

    The `cost` of a `spend` is None unless it was given one.
    """

    call: Literal["settle", "follow", "spend", "acquire"]
    rule: str  # Its name.
    cost: float | None = None
    remaining: float | None = None
    resets_in: float | None = None


class _Recorder:
    """It answers False, so that a permit which the code holds gets the call too."""

    def __init__(self) -> None:
        self.calls: list[Feedback] = []

    def hear(self, call: Literal["spend", "acquire"], rule: Rule, cost: float | None) -> None:
        self.calls.append(Feedback(call, _name_of(rule), cost))

    def settle(self, rule: Rule, cost: float) -> bool:
        self.calls.append(Feedback("settle", _name_of(rule), cost))
        return False

    def follow(self, rule: Rule, quotas: Sequence[Quota]) -> bool:
        name = _name_of(rule)
        self.calls += [Feedback("follow", name, None, x.remaining, x.resets_in) for x in quotas]
        return False


@contextmanager
def recorded() -> Iterator[list[Feedback]]:
    """Give a list that gains each call made in this block, by this thread or its coroutines."""
    recorder = _Recorder()
    token = listeners.set((*listeners.get(), recorder))
    try:
        yield recorder.calls
    finally:
        listeners.reset(token)


def _name_of(rule: Rule) -> str:
    throttled = throttled_task(current_task) if current_task else None
    named = throttled.rules if throttled else []
    return rule.name or next((name for name, own in named if own == rule), repr(rule))

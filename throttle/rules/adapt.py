"""`Adapt`: how a rule tells that its downstream is overloaded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from throttle.errors import InvalidRule
from throttle.rules.quantities import Duration, parse_duration, show

Errors = type[BaseException] | Iterable[type[BaseException]]


@dataclass(frozen=True, init=False)
class Adapt:
    """Let each key learn its own limit, between `floor` and the rule's.

    The signs of overload are a `RetryAfter`, an exception in `on`, and a body or `acquire` block
    that takes longer than `slower_than`. `floor` is a rate, or for `Concurrency` a count.
    """

    floor: str | int | None
    on: tuple[type[BaseException], ...]
    slower_than: float | None  # Seconds.

    def __init__(
        self, floor: str | int | None = None, on: Errors = (), slower_than: Duration | None = None
    ) -> None:
        errors = tuple(on) if isinstance(on, Iterable) else (on,)
        if not all(isinstance(each, type) and issubclass(each, BaseException) for each in errors):
            raise InvalidRule(f"on={show(on)} must be an exception class, or a tuple of them.")
        seconds = None if slower_than is None else parse_duration(slower_than, "slower_than")
        if seconds == 0:
            raise InvalidRule('Every job is slower than 0. Give slower_than a time, like "200ms".')
        vars(self).update(floor=floor, on=errors, slower_than=seconds)


def to_adapt(value: object) -> Adapt | None:
    if value is None or isinstance(value, Adapt):
        return value
    if isinstance(value, bool):
        return Adapt() if value else None
    raise InvalidRule(f'adapt={show(value)} must be True, or an Adapt such as Adapt(floor="1/s").')

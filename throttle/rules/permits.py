"""The permits that the running code holds, through which `settle` and `follow` work."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, Protocol

from throttle.rules.quotas import Quota

if TYPE_CHECKING:
    from throttle.rules.kinds import Rule


class Permit(Protocol):
    def settle(self, rule: Rule, cost: float) -> bool:
        """Replace the cost charged to `rule`. Return False if this permit is not for it."""

    def follow(self, rule: Rule, quotas: Sequence[Quota]) -> bool:
        """Pass on what is left of the quota. Return False if this permit is not for `rule`."""


class Listener(Permit, Protocol):
    def hear(self, call: Literal["spend", "acquire"], rule: Rule, cost: float | None) -> None:
        """The code asks for a permit."""


# The running job's first, then each `acquire` block from the outside in. A `spend` comes after the
# job or block that it is for.
current_permits: ContextVar[tuple[Permit, ...]] = ContextVar("throttle_permits", default=())
# Those that hear of every call before any permit does, and pass it on by returning False.
listeners: ContextVar[tuple[Listener, ...]] = ContextVar("throttle_listeners", default=())


def tell_listeners(call: Literal["spend", "acquire"], rule: Rule, cost: float | None) -> bool:
    """Return whether anyone listens."""
    for each in listeners.get():
        each.hear(call, rule, cost)
    return bool(listeners.get())


def innermost_first() -> tuple[Permit, ...]:
    return (*current_permits.get(), *listeners.get())[::-1]

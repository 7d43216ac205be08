"""`AnyOf`: a pool of keys, of which the store gives each job one as it starts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from throttle.errors import InvalidRule
from throttle.rules.keys import Key, to_key
from throttle.rules.permits import current_permits
from throttle.rules.quantities import show

MOST_KEYS = 64


@runtime_checkable
class KeyHolder(Protocol):
    """A permit that may have been given a key from a pool."""

    def key_from(self, pool: AnyOf) -> Key:
        """Return that key, or None."""


@dataclass(frozen=True, init=False, repr=False)
class AnyOf:
    """A rule's key that is chosen when the job starts: one under which all its rules have room.

    That is the one which was used longest ago, or with `in_order` the first.
    """

    _given: tuple[Any, ...] = field(compare=False)
    _keys: tuple[Key, ...]
    _in_order: bool

    def __init__(self, *keys: object, in_order: bool = False) -> None:
        if not isinstance(in_order, bool):
            raise InvalidRule(f"in_order={show(in_order)} must be True or False.")
        vars(self).update(_given=keys, _keys=_to_keys(keys), _in_order=in_order)

    @property
    def chosen(self) -> Any:
        """The key of the innermost `acquire` block or the running job, and elsewhere the first."""
        for permit in reversed(current_permits.get()):
            if isinstance(permit, KeyHolder) and (key := permit.key_from(self)) is not None:
                return self._given[self._keys.index(key)]
        return self._given[0]

    def __repr__(self) -> str:
        order = ", in_order=True" if self._in_order else ""
        return f"AnyOf({', '.join(map(repr, self._given))}{order})"


def _to_keys(given: tuple[object, ...]) -> tuple[Key, ...]:
    if len(given) == 1 and isinstance(given[0], Iterable) and not isinstance(given[0], str | bytes):
        raise InvalidRule("AnyOf takes each key as an argument of its own. Write AnyOf(*keys).")
    if not 1 <= len(given) <= MOST_KEYS:
        raise InvalidRule(
            f'AnyOf takes from 1 to {MOST_KEYS} keys, as in AnyOf("us", "eu"), not {len(given)}.'
        )
    try:
        keys = tuple(map(to_key, given))
    except ValueError as error:
        raise InvalidRule(f"AnyOf takes the keys themselves, and {error}.") from None
    for place, key in enumerate(keys):
        if key is None:
            raise InvalidRule(f"Key {place + 1} of this AnyOf is None. Leave it out.")
        if key in keys[:place]:
            raise InvalidRule(
                f"Keys {keys.index(key) + 1} and {place + 1} of this AnyOf are the same. Give each "
                "once, and a larger limit with limits= if it has one."
            )
    return keys

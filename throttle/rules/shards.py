"""`Shard`, and which rules can share one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from throttle.errors import InvalidRule
from throttle.rules.quantities import parse_count, show

LONGEST_NAME = 64
MOST_WAYS = 64
MOST_SLOTS = 256  # In one app. A worker has a subscription for each.


@dataclass(frozen=True)
class Shard:
    """A hash slot of their own for some rules, or with `ways`, so many to spread keys over."""

    name: str
    ways: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not 1 <= len(self.name.strip()) <= LONGEST_NAME:
            raise InvalidRule(
                f"Shard({show(self.name)}) needs a name of 1 to {LONGEST_NAME} characters."
            )
        ways = int(parse_count(self.ways, "ways", whole=True))
        if ways > MOST_WAYS:
            raise InvalidRule(f"ways={show(self.ways)} is above {MOST_WAYS}. Lower it.")
        vars(self).update(name=self.name.strip(), ways=ways)

    def __str__(self) -> str:
        return f"Shard({self.name!r}{f', ways={self.ways}' if self.ways > 1 else ''})"


def to_shard(shard: object, has_key: bool) -> Shard | None:
    if shard is None:
        return None
    if not isinstance(shard, Shard):
        example = show(shard) if isinstance(shard, str) else '"name"'
        raise InvalidRule(f"shard={show(shard)} is not a Shard. Write shard=Shard({example}).")
    if shard.ways > 1 and not has_key:
        raise InvalidRule(
            f"{shard} spreads a rule's keys over its ways, so the rule needs a key= that is not "
            "Host() or AnyOf. Add one, or leave ways= out."
        )
    return shard


def check_together(rules: Sequence[tuple[str, Shard | None, str | None]]) -> None:
    """Refuse rules that are spent as one but could be in different slots.

    Each comes as its description, its shard and the version of its key's selector.
    """
    first, shard, key = rules[0]
    for other, other_shard, other_key in rules[1:]:
        if other_shard != shard:
            raise InvalidRule(
                f"{first} has {shard or 'no shard'} and {other} has {other_shard or 'no shard'}, "
                "but rules that are spent together must share a slot. Give them all "
                f"shard={shard or other_shard}, or none."
            )
        if shard and shard.ways > 1 and other_key != key:
            raise InvalidRule(
                f"{first} and {other} have different keys, which {shard} may put in different "
                "slots. Give them the same key=, or leave ways= out."
            )


def check_total(shards: Iterable[Shard | None]) -> None:
    if (slots := sum(shard.ways for shard in set(shards) if shard)) > MOST_SLOTS:
        raise InvalidRule(
            f"This app's shards have {slots:,} ways in all, and {MOST_SLOTS} is the most. "
            "Let several rules share one Shard, or lower ways=."
        )

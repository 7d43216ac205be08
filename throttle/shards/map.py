"""The main partition's record of which shards there are, and where each rule lives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from throttle.rules.kinds import Rule, spec_of
from throttle.store.partitions import MAIN, describe_home, home_of, partitions_of
from throttle.store.wire.tokens import to_text

Rules = Sequence[tuple[str, Rule]]  # Those that are spent together, each with its name.
REMEDY = "Run `celery throttle migrate`."


class Residence(NamedTuple):
    """One rule's entry. See lua/workers/homes.lua."""

    home: str = MAIN
    generation: str = "0"
    target: str | None = None
    is_inherited: bool = False  # Whether an earlier release began its move.

    @classmethod
    def read(cls, found: dict[str, Any]) -> Residence:
        target = found.get("to", found.get("target"))
        return cls(found["home"], found["generation"], target, "target" in found)


@dataclass(frozen=True)
class ShardMap:
    servers: dict[str, str] = field(default_factory=dict)  # By home. Empty for the main store's.
    unused: frozenset[str] = frozenset()
    rules: dict[str, Residence] = field(default_factory=dict)

    @classmethod
    def read(cls, found: dict[str, Any]) -> ShardMap:
        shards, homes = dict(found["shards"]), dict(found["homes"])
        return cls(
            {home: each["server"] for home, each in sorted(shards.items())},
            frozenset(home for home, each in shards.items() if each["is_unused"]),
            {to_text(name): Residence.read(each) for name, each in homes.items()},
        )

    def partitions(self) -> list[str]:
        return [each for home in (MAIN, *self.servers) for each in partitions_of(home)]

    def is_listed(self, home: str | None) -> bool:
        """An operator takes a shard off the map when its server is gone for good."""
        return home == MAIN or home in self.servers

    def home(self, rule: str) -> str:
        return self.rules[rule].home if rule in self.rules else MAIN

    def is_moving(self, rule: str) -> bool:
        return rule in self.rules and self.is_listed(self.rules[rule].target)

    def destination(self, rule: str) -> str:
        """Return a rule's home, or while it moves, its next one."""
        return (self.rules[rule].target or MAIN) if self.is_moving(rule) else self.home(rule)

    def obstacle(self, rules: Rules) -> str | None:
        """Say why these rules cannot be spent together where they are, if so."""
        homes = {self.destination(name): name for name, _ in rules}
        if len(homes) > 1:
            return " and ".join(f"{x} is in {describe_home(home)}" for home, x in homes.items())
        specs = [spec_of(rule) for _, rule in rules]
        keys = {spec.key and spec.key.version for spec in specs}
        is_chosen = any(spec.is_chosen for spec in specs)
        for home, name in homes.items():
            if not self.is_listed(home):
                return f"{name} is in {describe_home(home)}, which is gone"
            if len(partitions_of(home)) > 1 and (len(keys) > 1 or is_chosen):
                return f"{name} is in {describe_home(home)}, where all need the same key="
        return None

    def home_for(self, rules: Rules) -> str:
        """Return where their jobs go. Those that cannot start are held in the main store."""
        return self.destination(rules[0][0]) if rules and not self.obstacle(rules) else MAIN

    def complaint(self, subject: str, rules: Rules) -> str | None:
        """Say so if a task's or a caller's rules are not where its code wants them."""
        if obstacle := self.obstacle(rules):
            return f"{subject} cannot work where its rules are: {obstacle}."
        if rules and (home := self.home_for(rules)) != (
            wish := home_of(spec_of(rules[0][1]).limit.shard)
        ):
            return (
                f"{subject} works in {describe_home(home)}, where the store has its rules. "
                f"The code wants them in {describe_home(wish)}."
            )
        return None

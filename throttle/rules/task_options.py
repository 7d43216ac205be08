"""The arguments of `throttled`, whether they come from a decorator or from the settings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from throttle.errors import InvalidRule
from throttle.rules.batch import Batch
from throttle.rules.kinds import LeakyBucket, Rule, spec_of
from throttle.rules.quantities import show
from throttle.rules.selectors import Picker
from throttle.rules.shards import check_together
from throttle.rules.unique import Unique

MOST_RULES = 16


@dataclass(frozen=True)
class TaskOptions:
    """Each but `rules` is None unless it was given."""

    rules: tuple[Rule, ...] = ()
    fair_by: Picker | None = None
    weight: Picker | None = None
    unique: Unique | None = None
    batch: Batch | None = None

    def joined(self, other: TaskOptions) -> TaskOptions:
        """Return the rules and options of both."""
        added = {name: x for name, x in vars(other).items() if name != "rules" and x is not None}
        for name in added:
            if getattr(self, name) is not None:
                raise InvalidRule(f"Its decorator sets {name}= too. Leave it out of one of them.")
        rules = self.rules + other.rules
        return replace(self, rules=to_rules(rules) if rules else (), **added)


def check_count(rules: Sequence[object]) -> None:
    if not 1 <= len(rules) <= MOST_RULES:
        raise InvalidRule(f'Give from 1 to {MOST_RULES} rules, such as "100/s", not {len(rules)}.')


def check_shards(rules: Sequence[Rule]) -> None:
    if len(rules) > 1 and any(spec_of(rule).limit.shard for rule in rules):
        specs = [(repr(rule), spec_of(rule)) for rule in rules]
        check_together(
            [(text, x.limit.shard, x.key.version if x.key else None) for text, x in specs]
        )


def check_pools(rules: Sequence[Rule]) -> None:
    pooled = [rule for rule in rules if spec_of(rule).pool]
    for rule in rules if pooled else ():
        if spec_of(rule).pool and rule.key != pooled[0].key:
            raise InvalidRule(
                f"{pooled[0]!r} and {rule!r} have different AnyOf keys, and only one key is chosen "
                "at a time. Give them the same AnyOf, or acquire one of them in the body."
            )
        if rule.name and not spec_of(rule).pool and rule.name in [each.name for each in pooled]:
            raise InvalidRule(
                f"{rule!r} stands here under AnyOf too, and so could be spent twice on one key. "
                "Give each a name= of its own."
            )


def to_rules(rules: Sequence[object]) -> tuple[Rule, ...]:
    check_count(rules)
    made = []
    for rule in rules:
        if not isinstance(rule, str | Rule):
            raise InvalidRule(
                f'{show(rule)} is not a rule. Write @throttled("100/s"), or pass rule objects.'
            )
        made.append(LeakyBucket(rule) if isinstance(rule, str) else rule)
    check_shards(made)
    check_pools(made)
    return tuple(made)

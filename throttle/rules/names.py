"""Checks that, within this process, one name means one limit and one rule object one task."""

from __future__ import annotations

from weakref import WeakValueDictionary, finalize

from throttle.errors import InvalidRule
from throttle.rules.kinds import Rule, spec_of

_named: WeakValueDictionary[str, Rule] = WeakValueDictionary()
_owners: dict[int, str] = {}  # By the id of a living rule, since equal rules may differ in owner.


def check_named(rule: Rule, owner: str = "") -> None:
    """Refuse a second limit under one name, unless its owner's module was just reloaded."""
    assert rule.name
    first = _named.setdefault(rule.name, rule)
    if first is not rule and spec_of(first).limit != spec_of(rule).limit:
        if not owner or _owners.get(id(first)) != owner:
            raise InvalidRule(
                f"{first!r} and {rule!r} share a name, so they may differ in their selectors "
                "only. Declare the rule once and import it, or give them two names."
            )
        _named[rule.name] = rule


def named_rules() -> dict[str, Rule]:
    return dict(_named)


def adopt(rule: Rule, owner: str) -> None:
    """Note that `owner`, a task's function, is throttled by this rule."""
    if rule.name:
        check_named(rule, owner)
    if id(rule) not in _owners:
        _owners[id(rule)] = owner
        finalize(rule, _owners.pop, id(rule))
    elif not rule.name and _owners[id(rule)] != owner:
        raise shared_without_name(rule, _owners[id(rule)], owner)


def shared_without_name(rule: Rule, first: str, second: str) -> InvalidRule:
    return InvalidRule(
        f"{rule!r} is on both {first} and {second}, which would give each a limit of its own. "
        "Give it a name= to share one limit, or make two rules."
    )

"""A glob as the target of `pause`, `resume`, `status` and the commands for failed jobs."""

from __future__ import annotations

from fnmatch import fnmatchcase

from throttle.client.targets import ALL, Directory, Target
from throttle.errors import UnknownRule
from throttle.rules.keys import shorten
from throttle.rules.quantities import show


def is_glob(known: Directory, target: Target) -> bool:
    """A name may have these characters too, and then stands for itself."""
    if not (isinstance(target, str) and any(mark in target for mark in "*?[")):
        return False
    return not any(
        name in known.tasks or name in known.limits for name in (target, shorten(target))
    )


def expand(known: Directory, target: Target, key: object = ALL) -> list[Target]:
    """Return the names of the tasks and rules that a glob matches. Any other target stays.

    A task stands for its unnamed rules. With a `key`, whatever has no keys is left out.
    """
    if not is_glob(known, target):
        return [target]

    def matches(name: str, rules: list[str]) -> bool:
        has_keys = key is ALL or any(map(known.may_have_keys, rules))
        return has_keys and fnmatchcase(name, target.strip())

    tasks = {task for task, rules in known.tasks.items() if matches(task, rules)}
    unnamed = {rule for task in tasks for rule in known.tasks[task] if rule.startswith(f"{task}:")}
    rules = {rule for rule in known.limits if matches(rule, [rule])} - unnamed
    if not (tasks or rules):
        which = "" if key is ALL else " that has keys"
        raise UnknownRule(
            f"{show(target)} matches no rule or throttled task{which}. "
            "`status` lists those that there are."
        )
    return sorted(tasks | rules)

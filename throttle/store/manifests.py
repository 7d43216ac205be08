"""What one worker declares to the store. See lua/workers/manifests.lua."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from throttle.rules.kinds import Rule
from throttle.store.placement import TaskSpec, canonical, digest, encode_limit
from throttle.store.script import Store, compact
from throttle.store.tokens import to_text, to_token


class Manifest:
    """All that a worker declares. With `queue_order`, earlier queues go strictly first."""

    def __init__(
        self,
        app: str,
        queues: Iterable[str],
        specs: Iterable[TaskSpec],
        queue_order: Sequence[str] | None = None,
    ) -> None:
        self.queues = frozenset(queues)
        self.specs = {spec.task: spec for spec in specs}
        self.in_order = queue_order is not None
        order = [name for name in queue_order or () if name in self.queues]
        self.queue_tokens = [to_token(name) for name in dict.fromkeys(order + sorted(self.queues))]
        rules = {name: rule for spec in self.specs.values() for name, rule in spec.rules}
        self.limits = {name: rule._limit for name, rule in rules.items()}
        self.is_per_host = any(rule._per_host for s in self.specs.values() for _, rule in s.rules)
        self.declared: dict[str, Any] = {
            "app": to_token(app),
            "queues": sorted(self.queue_tokens),
            "rules": {
                to_token(name): {"limit": encode_limit(limit)}
                for name, limit in self.limits.items()
            },
            "tasks": {
                to_token(task): compact(
                    plan=spec.id,
                    rules=[to_token(name) for name, _ in spec.rules],
                    keys=[_key_version(rule) for _, rule in spec.rules],
                    home=spec.home or None,
                )
                for task, spec in self.specs.items()
            },
        }
        self.id = digest(canonical(self.declared))


def join(store: Store, fields: dict[str, Any], manifest: Manifest | None) -> dict[str, Any]:
    """Register a worker with its manifest. See lua/calls/worker/join.lua for the `fields`."""
    if manifest:
        # Under a limit for each machine, only one machine's workers stand in for each other.
        own_id = digest(manifest.id + fields["host"]) if manifest.is_per_host else manifest.id
        fields = fields | {"manifest": own_id, "declared": manifest.declared}
    return store.call("join", fields)[0]


def _key_version(rule: Rule) -> str:
    """Return a text that changes when the rule's keys may. It is empty if the rule has none."""
    return "host" if rule._per_host else digest(rule._key.version) if rule._key else ""


class Succession(NamedTuple):
    """What a deploy would put in the place of a task's rule. See lua/workers/successors.lua."""

    task: str
    rule: str
    successor: str | None  # The rule itself, if it stays.
    had_keys: bool
    has_keys: bool
    has_same_keys: bool
    changes_home: bool


def successions(store: Store, manifest: Manifest) -> list[Succession]:
    """Return one for each rule of the tasks whose decorator differs from the one in force."""
    found = {
        Succession(
            to_text(each["task"]),
            to_text(each["rule"]),
            to_text(each["successor"]) if each.get("successor") else None,
            *(each[flag] for flag in Succession._fields[3:]),
        ): None
        for each in store.call("successors", {"declared": manifest.declared})[0]["changes"]
    }
    return list(found)

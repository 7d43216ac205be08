"""What one worker declares to the store. See lua/workers/manifests.lua."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from throttle.rules.kinds import Rule, spec_of
from throttle.store.connection.script import Store
from throttle.store.wire.placement import TaskSpec, canonical, digest, encode_limit
from throttle.store.wire.tokens import to_text, to_token

PAGE = 100  # Of rules and tasks, in one call.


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
        self.limits = {name: spec_of(rule).limit for name, rule in rules.items()}
        self.is_per_host = any(
            spec_of(rule).per_host for s in self.specs.values() for _, rule in s.rules
        )
        self.app = to_token(app)
        self.rules = {to_token(name): encode_limit(limit) for name, limit in self.limits.items()}
        self.tasks: dict[str, dict[str, Any]] = {
            to_token(task): {
                "id": spec.id,
                "rules": [to_token(name) for name, _ in spec.rules],
                "keys": [_key_version(rule) for _, rule in spec.rules],
                **({"batch": spec.batch.size} if spec.batch else {}),
            }
            for task, spec in self.specs.items()
        }
        self.code_id = digest(canonical([self.app, self.rules, self.tasks]))

    def id_on(self, host: str) -> str:
        """Under a limit for each machine, only one machine's workers stand in for each other."""
        where = [sorted(self.queue_tokens), host if self.is_per_host else ""]
        return f"{self.code_id}.{digest(canonical(where))}"

    def pages(self) -> Iterator[dict[str, Any]]:
        """Yield its code as `join` takes it: the rules, and then the tasks."""
        entries = [("rules", *each) for each in self.rules.items()]
        entries += [("tasks", task, canonical(spec)) for task, spec in self.tasks.items()]
        for start in range(0, len(entries) or 1, PAGE):
            page: dict[str, dict[str, str]] = {"rules": {}, "tasks": {}}
            for part, name, text in entries[start : start + PAGE]:
                page[part][name] = text
            yield {"page": page, "is_last": start + PAGE >= len(entries)}


def join(store: Store, fields: dict[str, Any], manifest: Manifest | None) -> dict[str, Any]:
    """Register a worker, and see that what it declares is in force. See lua/calls/worker/join.lua.

    The store is sent the code only if it lacks it. Each further call is a step of the election.
    """
    if not manifest:
        return store.call("join", fields)[0]
    fields = fields | {
        "manifest": manifest.id_on(fields["host"]),
        "app": manifest.app,
        "queues": sorted(manifest.queue_tokens),
        "counts": {"rules": len(manifest.rules), "tasks": len(manifest.tasks)},
    }
    pages, ended_overrides = cycle(manifest.pages()), []
    found = store.call("join", fields | next(pages))[0]
    while "wants_code" in found or "more" in found:
        ended_overrides += found["ended_overrides"]
        page = next(pages) if "wants_code" in found else {}
        found = store.call("join", fields | {"since": found["since"], "is_first": False} | page)[0]
    return found | {"ended_overrides": [*ended_overrides, *found["ended_overrides"]]}


def _key_version(rule: Rule) -> str:
    """Return a text that changes when the rule's keys may. It is empty if the rule has none."""
    spec = spec_of(rule)
    if spec.pool:  # A key means the same, whichever others there are.
        return "pool"
    return "host" if spec.per_host else digest(spec.key.version) if spec.key else ""


class Succession(NamedTuple):
    """What a deploy would put in the place of a task's rule. See lua/workers/successors.lua."""

    task: str
    rule: str
    successor: str | None  # The rule itself, if it stays.
    had_keys: bool
    has_keys: bool
    has_same_keys: bool


def successions(store: Store, manifest: Manifest) -> list[Succession]:
    """Return one for each rule of the tasks whose decorator differs from the one in force."""
    found = {
        Succession(
            to_text(each["task"]),
            to_text(each["rule"]),
            to_text(each["successor"]) if each.get("successor") else None,
            *(each[flag] for flag in Succession._fields[3:]),
        ): None
        for each in _changes(store, manifest)
    }
    return list(found)


def _changes(store: Store, manifest: Manifest) -> Iterator[dict[str, Any]]:
    all_tasks = list(manifest.tasks.items())
    for start in range(0, len(all_tasks), PAGE):
        tasks = dict(all_tasks[start : start + PAGE])
        rules = {name: manifest.rules[name] for spec in tasks.values() for name in spec["rules"]}
        yield from store.call("successors", {"tasks": tasks, "rules": rules})[0]["changes"]

"""An operator's changes: pauses, overrides, and taking jobs out of the backlog in steps."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from throttle.rules.limits import Limit
from throttle.store.admin.keys import scan
from throttle.store.connection.script import Store, compact, micros
from throttle.store.partitions import MAIN
from throttle.store.wire.jobs import Job, id_token
from throttle.store.wire.placement import canonical, encode_limit, encode_size, offer
from throttle.store.wire.tokens import ALL, to_token

MOST_A_STEP = 50


class Scope(NamedTuple):
    """What a control is aimed at. `key` is a token, or None for all keys."""

    kind: str  # "rule" or "task"
    name: str
    limits: Mapping[str, Limit]  # The rules concerned.
    key: str | None = None

    @property
    def token(self) -> str:
        return f"{self.kind}|{to_token(self.name)}"


class Part(NamedTuple):
    """A lane, or its lines that have one rule's key. All are the store's own spellings."""

    lane: str
    rule: str | None = None
    key: str | None = None
    partition: str = MAIN

    def encode(self) -> dict[str, Any]:
        return compact(lane=self.lane, rule=self.rule, key=self.key)


class Steered(Protocol):
    """Where a control goes: a `Store`, or a `Broadcast` to several."""

    def call(self, name: str, fields: dict[str, Any]) -> tuple[dict[str, Any], list[bytes]]: ...


def _aim(scope: Scope, by: str, **fields: Any) -> dict[str, Any]:
    return offer(scope.limits) | compact(key=scope.key, by=to_token(by), **fields)


def pause(store: Steered, scope: Scope, duration: float | None, by: str, reason: str) -> None:
    rules, length = [*map(to_token, scope.limits)], None if duration is None else micros(duration)
    fields = _aim(scope, by, scopes=[scope.token], rules=rules, duration=length)
    store.call("pause", fields | compact(reason=reason or None))


def expect(main: Store, scope: Scope) -> None:
    task = to_token(scope.name) if scope.kind == "task" else None
    rules = [*map(to_token, scope.limits)]
    main.call("expect", offer(scope.limits) | compact(task=task, rules=rules))


def resume(store: Steered, scopes: Sequence[Scope], ends_keys: bool, by: str) -> int:
    """The first scope is the one that was named. Return how many single keys' pauses ended."""
    tokens, rules = [scope.token for scope in scopes], [*map(to_token, scopes[0].limits)]
    fields = _aim(scopes[0], by, scopes=tokens, rules=rules, resume=True, ends_keys=ends_keys)
    return int(store.call("pause", fields)[0]["keys"])


def override(store: Steered, scope: Scope, limit: Limit, duration: float | None, by: str) -> None:
    text, length = encode_limit(limit), None if duration is None else micros(duration)
    store.call("override", _aim(scope, by, rule=to_token(scope.name), limit=text, duration=length))


def clear_override(store: Steered, scope: Scope, ends_keys: bool, by: str) -> int:
    """Return how many single keys' overrides ended."""
    fields = _aim(scope, by, rule=to_token(scope.name), ends_keys=ends_keys)
    return int(store.call("override", fields)[0]["keys"])


def set_limit(
    store: Steered, scope: Scope, limit: Limit | None, is_host: bool, by: str | None
) -> None:
    """Without `by`, it is not recorded as a change."""
    size = canonical(encode_size(limit)) if limit else None
    fields = compact(size=size, host=scope.key if is_host else None, by=by and to_token(by))
    store.call(
        "set_limit", offer(scope.limits) | fields | {"rule": to_token(scope.name), "key": scope.key}
    )


def enforce(store: Steered, scope: Scope, on: bool, by: str) -> None:
    store.call("enforce", _aim(scope, by, rule=to_token(scope.name), on=on))


def reset(store: Store, scope: Scope, is_keyed: bool) -> None:
    rule = to_token(scope.name)
    is_many = is_keyed and scope.key is None
    for keys in (
        scan(store, "states", rule=rule) if is_many else [[ALL if scope.key is None else scope.key]]
    ):
        for start in range(0, len(keys), MOST_A_STEP):
            store.call("reset", {"rule": rule, "keys": keys[start : start + MOST_A_STEP]})


def _jobs(store: Store, name: str, fields: dict[str, Any]) -> tuple[list[Job], bool]:
    found, blobs = store.call(name, fields)
    return [Job.read(job, blobs) for job in found["jobs"]], "more" in found


def revoke(store: Store, task_ids: Iterable[str] = (), tags: Iterable[str] = ()) -> Iterator[Job]:
    """End the held jobs with these ids or tags."""
    ids, marks = [id_token(task_id) for task_id in task_ids], list(tags)
    for start in range(0, max(len(ids), len(marks)), MOST_A_STEP):
        fields = {
            "task_ids": ids[start : start + MOST_A_STEP],
            "tags": marks[start : start + MOST_A_STEP],
        }
        more = True
        while more:
            jobs, more = _jobs(store, "revoke", fields)
            yield from jobs


def _lines(store: Store, part: Part) -> Iterator[list[tuple[str, int]]]:
    """Yield pages of a part's lines, each with its length."""
    cursor = None
    while True:
        page = store.call("lines", part.encode() | compact(cursor=cursor))[0]
        yield page["lines"]
        if not (cursor := page.get("cursor")):
            return


def count(store: Store, parts: Iterable[Part]) -> int:
    """Count the jobs in parts of one lane. A line may be in several."""
    lines = {line: size for part in parts for page in _lines(store, part) for line, size in page}
    return sum(lines.values())


def _steps(store: Store, part: Part) -> Iterator[list[tuple[str, int]]]:
    """Split a part into steps of (line, count). Jobs that join a line meanwhile are left."""
    for page in _lines(store, part):
        step: list[tuple[str, int]] = []
        free = MOST_A_STEP
        for line, length in page:
            while length:
                taken = min(length, free)
                step.append((line, taken))
                length, free = length - taken, free - taken
                if not free:
                    yield step
                    step, free = [], MOST_A_STEP
        if step:
            yield step


def _take(store: Store, fields: dict[str, Any], lines: Any) -> Iterator[list[Job]]:
    """A call that has read enough bytes leaves the rest for the next."""
    while lines:
        found, blobs = store.call("take", {**fields, "lines": lines})
        yield [Job.read(job, blobs) for job in found["jobs"]]
        lines = found.get("rest")


def purge(store: Store, part: Part) -> Iterator[list[Job]]:
    for lines in _steps(store, part):
        yield from _take(store, {"lane": part.lane}, lines)


class Mover:
    """Leases jobs so as to hand them elsewhere. If its process dies, they come back."""

    def __init__(self, store: Store, lease: float, max_deliveries: int) -> None:
        self._store = store
        self._owner = {"owner": uuid.uuid4().hex[:20]}
        self._lease = {**self._owner, "ttl": micros(lease), "most_returns": max_deliveries}

    def take(self, part: Part) -> Iterator[list[Job]]:
        for lines in _steps(self._store, part):
            yield from _take(self._store, {**self._lease, "lane": part.lane}, lines)

    def take_discarded(self, queue: str, task: str) -> Iterator[list[Job]]:
        fields = {**self._lease, "queue": to_token(queue), "task": to_token(task)}
        while jobs := _jobs(self._store, "take_discarded", fields)[0]:
            yield jobs

    def release(self, jobs: list[Job], outcome: str) -> None:
        tokens = [job.token for job in jobs]
        self._store.call("release", {**self._owner, "tokens": tokens, "outcome": outcome})

    def close(self) -> None:
        while "more" in self._store.call("leave", self._owner)[0]:
            pass

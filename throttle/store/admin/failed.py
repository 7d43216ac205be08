"""Finds, reads and takes the main partition's failed jobs. See lua/queue/failed_list.lua."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from throttle.store.connection.script import Store, compact
from throttle.store.wire.jobs import Discard, Job, id_token
from throttle.store.wire.tokens import ALL, to_text, to_token

REASONS = ("exhausted", "invalid", "lost", "rejected", "failed")
MOST_LOOKED_UP, MOST_STEMS, MOST_READ, MOST_TAKEN = 2000, 200, 100, 32  # In one call.
LOST = "Its worker died or was cut off while it ran, so it may in fact have finished"


@dataclass(frozen=True)
class Dropped:
    """The failed jobs of one task that the caps have cost."""

    count: int
    seconds_ago: float  # For the latest.


@dataclass(frozen=True)
class Counts:
    """An id is the time at which its job was kept, in microseconds, as is `now`."""

    by_task: dict[str, dict[str, int]]  # Then by reason.
    dropped: dict[str, Dropped]
    last: int
    now: int

    def of(self, tasks: Sequence[str]) -> int:
        return sum(sum(self.by_task.get(task, {}).values()) for task in tasks)


@dataclass(frozen=True)
class Record:
    id: int
    job: Job
    reason: str
    error: str
    deliveries: int
    keys: dict[str, str]  # Tokens by rule, which are ALL for one that has no key.
    hidden: frozenset[str]  # The rules whose keys were hidden when it failed.


def read_counts(store: Store) -> Counts:
    pages = [store.call("failed_counts", {})[0]]
    while "next" in pages[-1]:
        pages.append(store.call("failed_counts", {"next": pages[-1]["next"]})[0])
    last = pages[-1]
    return Counts(
        {to_text(task): each for page in pages for task, each in dict(page["counts"]).items()},
        {to_text(x): Dropped(n, ago / 1e6) for x, (n, ago) in dict(last["dropped"]).items()},
        int(last["last"]),
        int(last["now"]),
    )


def stem_of(task: str, reason: str, key: str = ALL) -> str:
    """Return how the index's entries for such jobs begin. `key` is a token."""
    return f"{to_token(task)} {reason} {key}"


def stem_of_id(task_id: object) -> str:
    return f"#{id_token(task_id)}"


def _look_up(store: Store, stems: Sequence[str], at_once: int, **fields: Any) -> Iterator[Any]:
    for start in range(0, len(stems), at_once):
        some = stems[start : start + at_once]
        yield from store.call("find_failed", compact(stems=some, **fields))[0]["ids"]


def _bound(id_: int) -> str:
    """The index compares ids as text."""
    return f"{min(max(id_, 0), 10**16 - 1):016}"


def count(store: Store, stems: Sequence[str], above: int) -> int:
    return sum(_look_up(store, stems, MOST_STEMS, above=_bound(above)))


def find(
    store: Store, stems: Sequence[str], above: int, below: int, most: int, *, newest_first: bool
) -> Iterator[list[int]]:
    """Yield the ids between two others, in order and in pages of `most`."""
    at_once = min(max(MOST_LOOKED_UP // most, 1), MOST_STEMS)
    while True:
        bounds = {"above": _bound(above), "below": _bound(below), "is_newest_first": newest_first}
        found = list(_look_up(store, stems, at_once, most=most, **bounds))
        ids = sorted({int(each) for some in found for each in some}, reverse=newest_first)
        if page := ids[:most]:
            yield page
        if len(ids) < most:
            return
        stems = [stem for stem, some in zip(stems, found, strict=True) if some]
        above, below = (above, page[-1]) if newest_first else (page[-1], below)


def read(store: Store, ids: Sequence[int], with_messages: bool) -> Iterator[Record]:
    while ids:
        fields = {"ids": [*map(_bound, ids[:MOST_READ])], "with_messages": with_messages}
        found, blobs = store.call("read_failed", fields)
        yield from (_record(each, blobs) for each in found["jobs"])
        ids = ids[found["done"] :]


def _record(found: dict[str, Any], blobs: list[bytes]) -> Record:
    discard, demands = found.pop("discard"), list(found["demands"])
    error = discard.get("error", LOST)
    if found["reason"] in ("exhausted", "invalid"):
        raised = Discard.read(discard).error
        error = f"{type(raised).__name__}: {raised}"
    return Record(
        int(found["id"]),
        Job.read(found, blobs),
        found["reason"],
        error,
        found["deliveries"],
        {to_text(rule): key for rule, key, *_ in demands},
        frozenset(to_text(rule) for rule, _, *is_hidden in demands if is_hidden),
    )


def take(store: Store, ids: Sequence[int], is_replay: bool) -> Iterator[int]:
    """Replay or forget these jobs. Yield how many of each batch were still there."""
    while ids:
        fields = {"ids": [*map(_bound, ids[:MOST_TAKEN])], "is_replay": is_replay}
        found = store.call("take_failed", fields)[0]
        yield found["taken"]
        ids = ids[found["done"] :]

"""Checks the store's invariants, and has it rebuilt. Both go in bounded calls."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from throttle.formatting import printable
from throttle.rules.quantities import format_number
from throttle.store.connection.script import Store, StoreRepairing, compact
from throttle.store.wire.tokens import to_text

PASSES = 3
_COUNTS = {
    "lane": "a lane counts {stored} jobs, and has {found}",
    "lines": "the lines list {stored} jobs, and {found} are held",
    "ids": "{stored} task ids are listed, for {found} jobs",
    "held": "{subject} counts {stored} held jobs, and has {found}",
    "waiting": "{subject} counts {stored} waiting jobs, and has {found}",
    "running": "{subject} counts {stored} running jobs, and has {found} leases",
    "failed": "the failed jobs count {stored} bytes, and have {found}",
    "permits": "{subject} has {stored} permits out, and {found} have an owner",
}


def set_aside(store: Store) -> list[str]:
    """Return what the store has set aside until a repair, in words."""
    found = store.call("faults", {})[0]
    faults = Counter(
        printable(f"{what} has been set aside, because of this fault: {cause}")
        for what, cause in found["records"]
    )
    more = found["count"] - faults.total()
    return _with_counts(faults) + ([f"{more:,} more things have been set aside"] if more else [])


def check(store: Store) -> list[str]:
    """Return what is wrong with the store, in words.

    A pass takes many calls, between which jobs come and go. So a count is wrong only if it is so
    by the same numbers in every pass. Under steady traffic, a wrong count may go unseen.
    """
    while not (faults := set_aside(store)):  # While there is any, counts need not agree.
        with suppress(StoreRepairing):
            faults = _check_thrice(store)
            return set_aside(store) or faults  # The check may itself have run into something.
    return faults


def _with_counts(faults: Counter[str]) -> list[str]:
    return sorted(
        fault if times == 1 else f"{fault} ({times:,} times)" for fault, times in faults.items()
    )


def _check_thrice(store: Store) -> list[str]:
    faults, miscounts = _check_once(store)
    for _ in range(PASSES - 1):
        if miscounts:
            miscounts &= _check_once(store)[1]
    return sorted([*_with_counts(faults), *miscounts])


def _check_once(store: Store) -> tuple[Counter[str], set[str]]:
    faults, stored, found = Counter[str](), Counter[str](), Counter[str]()
    parts = [[each] for each in ("timers", "keys", "owners", "failed", "rules", "jobs", "lanes")]
    while parts:
        part, *subject = parts.pop()
        fields = compact(part=part, subject=next(iter(subject), None), cursor="0")
        while True:
            page = store.call("check", fields)[0]
            for sums, name in ((faults, "faults"), (stored, "stored"), (found, "found")):
                sums.update(page[name])
            parts += page["parts"]
            fields["cursor"] = page["cursor"]
            if page["cursor"] == "0":
                break
    wrong = (name for name in {*stored, *found} if stored[name] != found[name])
    return faults, {_describe(name, stored[name], found[name]) for name in wrong}


def _describe(name: str, stored: float, found: float) -> str:
    kind, _, subject = name.partition(" ")
    return _COUNTS[kind].format(
        subject=printable(to_text(subject.partition("|")[0])),
        stored=format_number(stored),
        found=format_number(found),
    )


def repair(store: Store) -> int:
    """Bring back what was set aside, and rebuild every index and count. No job starts meanwhile.

    Return how many jobs could not be saved.
    """
    found: dict[str, Any] = store.call("repair", {"action": "begin"})[0]
    while found["is_under_way"]:
        with suppress(StoreRepairing):
            found = store.call("repair", {"action": "step"})[0]
    return int(json.loads(found.get("repaired", "{}")).get("lost", 0))

"""Finds which tags are on held jobs."""

from __future__ import annotations

from collections.abc import Sequence

from throttle.store.stores import Stores

MOST_A_STEP = 500


def held_tags(stores: Stores, tags: Sequence[str]) -> set[str]:
    """Return those of the tags that a held job has, in any partition."""
    held: set[str] = set()
    for partition in stores.register().partitions():
        for start in range(0, len(tags), MOST_A_STEP):
            fields = {"tags": tags[start : start + MOST_A_STEP]}
            held.update(stores[partition].call("tagged", fields)[0]["held"])
    return held

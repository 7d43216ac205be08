"""`migrate`: brings the store in line with this code."""

from __future__ import annotations

from collections.abc import Callable

from throttle.errors import StoreUnavailable
from throttle.formatting import counted
from throttle.store.admin import migration
from throttle.store.connection.script import FORMAT, Store
from throttle.store.partitions import describe_partitions
from throttle.store.stores import Stores


def migrate(
    stores: Stores,
    dry_run: bool = False,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> list[str]:
    """Return what was done, or would be, in sentences. There are none if nothing needs doing."""
    if not dry_run:
        return _describe("Migrated", migration.migrate(stores, progress))
    found = migration.survey(stores)
    lines = _describe("Would migrate", migration.unfinished(found))
    try:
        migration.require_ready(found)
    except StoreUnavailable as error:
        lines.append(str(error))
    return lines


def _describe(verb: str, states: dict[Store, migration.State]) -> list[str]:
    if not states:
        return []
    places = ", ".join(describe_partitions(store.partition for store in states))
    jobs = counted(sum(state.jobs for state in states.values()), "held job")
    return [f"{verb} {places} to format {FORMAT}, with {jobs}."]

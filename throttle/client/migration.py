"""`migrate`: brings the store in line with this code."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from throttle.client.reading import Reading
from throttle.errors import StoreUnavailable
from throttle.formatting import counted
from throttle.store import migration
from throttle.store.partitions import describe_partitions
from throttle.store.script import FORMAT, Store, StoreOutdated

Client = TypeVar("Client", bound=Reading)
P = ParamSpec("P")
T = TypeVar("T")


def migrate(
    client: Reading,
    dry_run: bool = False,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> list[str]:
    """Return what was done, or would be, in sentences. There are none if nothing needs doing."""
    if not dry_run:
        return _describe("Migrated", migration.migrate(client._stores, progress))
    found = migration.survey(client._stores)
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


def migrates(control: Callable[Concatenate[Client, P], T]) -> Callable[Concatenate[Client, P], T]:
    """For a control, which reads before it writes, and so would find an old store closed."""

    @wraps(control)
    def run(client: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return control(client, *args, **kwargs)
        except StoreOutdated:
            pass
        migrate(client)
        return control(client, *args, **kwargs)

    return run

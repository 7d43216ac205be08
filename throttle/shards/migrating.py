"""The second half of `migrate`: moves each rule to the shard that the code gives it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from throttle.formatting import counted, printable
from throttle.rules.declarations import throttled_tasks
from throttle.rules.kinds import spec_of
from throttle.rules.names import named_rules
from throttle.shards import moves
from throttle.shards.layout import read_layout
from throttle.shards.moves import Move
from throttle.shards.plan import plan
from throttle.store.admin.reports import Catalogue, catalogue
from throttle.store.connection.script import StoreOutdated
from throttle.store.partitions import describe_home, home_at, home_of, partitions_of
from throttle.store.stores import Stores
from throttle.store.wire.placement import TaskSpec

WAIT = 0.05  # Between two looks at whether the running jobs have ended.


def _read_code(app: Any) -> tuple[dict[str, TaskSpec], dict[str, str]]:
    """Return the app's task specs, and the home that it gives each rule, also those of no task."""
    specs = {name: TaskSpec(name, task) for name, task in throttled_tasks(app.tasks).items()}
    rules = named_rules() | {name: rule for spec in specs.values() for name, rule in spec.rules}
    return specs, {name: home_of(spec_of(rule).limit.shard) for name, rule in rules.items()}


def describe_moves(app: Any, stores: Stores) -> list[str]:
    specs, wishes = _read_code(app)
    try:
        planned, known = plan(stores, specs, wishes), read_layout(stores, {})[1]
    except StoreOutdated:  # Only its map can be read.
        routes = ((name, stores.map.destination(name), home) for name, home in wishes.items())
        planned, known = moves.group_moves(x for x in routes if x[1] != x[2]), None
    return [_describe("Would finish moving", x, known) for x in moves.unfinished(stores.map)] + [
        _describe("Would move", each, known) for each in planned
    ]


def move_rules(app: Any, stores: Stores, progress: Callable[[int, int | None], None]) -> list[str]:
    """Finish the moves that others have begun, and then do those that this code calls for."""
    specs, wishes = _read_code(app)
    stores.register()
    lines = [_run(stores, move, specs, progress) for move in moves.unfinished(stores.map)]
    planned = plan(stores, specs, wishes)
    for move in planned:  # A rule must not be paused for a move that cannot go through.
        homes = [move.home, move.target] if stores.map.is_listed(move.home) else [move.target]
        for partition in (each for home in homes for each in partitions_of(home)):
            catalogue(stores[partition])
    for move in planned:
        moves.begin(stores, move)
        lines.append(_run(stores, move, specs, progress))
    return lines


def _run(
    stores: Stores, move: Move, specs: dict[str, TaskSpec], progress: Callable[[int, int], None]
) -> str:
    known = read_layout(stores, {})[1]
    done, total = 0, _count_jobs(move, known)
    progress(done, total)
    for count in moves.finish(stores, move, specs):
        done += count
        progress(done, max(done, total))
        if not count:
            time.sleep(WAIT)
    return _describe("Moved", move, known)


def _count_jobs(move: Move, known: Catalogue) -> int:
    lanes = (lane for lane in known.lanes if home_at(lane.partition) == move.home)
    return sum(lane.held for lane in lanes if any(name in move.rules for name, _ in lane.rules))


def _describe(verb: str, move: Move, known: Catalogue | None) -> str:
    names = printable(", ".join(move.rules))
    jobs = f", with {counted(_count_jobs(move, known), 'held job')}" if known else ""
    return f"{verb} {names} from {describe_home(move.home)} to {describe_home(move.target)}{jobs}."

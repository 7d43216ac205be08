"""`check`: the shards, and the servers that they are on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from throttle.cli.findings import Finding
from throttle.client.targets import Directory
from throttle.rules.declarations import throttled_tasks
from throttle.rules.kinds import spec_of
from throttle.settings import read_settings
from throttle.shards.layout import Layout
from throttle.shards.map import REMEDY, Residence, Rules, ShardMap
from throttle.shards.moves import unfinished
from throttle.store.connection.script import Store
from throttle.store.partitions import describe_home, describe_partitions, home_at, home_of, shard_of


def examine(app: Any, known: Directory) -> list[Finding]:
    layout, shards = known.layout, known.layout.map
    found = [*_missing(layout), *_settings(app, layout), *_homes(app, known)]
    if shards.servers and not found:
        names = ", ".join(str(shard_of(home)) for home in shards.servers)
        return [Finding("shards", "ok", f"Every shard answers: {names}.")]
    return found


def other_servers(layout: Layout) -> list[Store]:
    """Return a partition on each server, or node of a Cluster, that the main one is not on."""
    by_node: dict[tuple[object, ...], Store] = {}
    for store in layout.answering() if layout.map.servers else ():
        place = store.node.get_connection_kwargs() if store.address.kind == "cluster" else {}
        by_node.setdefault((store.server, place.get("host"), place.get("port")), store)
    return [store for store in by_node.values() if store.partition]


def _missing(layout: Layout) -> Iterator[Finding]:
    for home in dict.fromkeys(map(home_at, layout.missing)):
        some = [each for each in layout.missing if home_at(each) == home]
        message = f"No answer came from {describe_partitions(some)[0]}, whose jobs wait meanwhile."
        yield Finding("shards", "fault", message, str(layout.missing[some[0]]))


def _settings(app: Any, layout: Layout) -> Iterator[Finding]:
    own = {
        spec_of(x).limit.shard
        for task in throttled_tasks(app.tasks).values()
        for _, x in task.rules
    }
    in_use = {shard.name for shard in (*own, *map(shard_of, layout.map.servers)) if shard}
    for name in sorted(set(read_settings(app).shards) - in_use):
        message = f"throttle_shards names {name!r}, which is no shard of a task or of the store."
        yield Finding("shards", "warning", message, "Correct the name, or remove it.")
    for home, server in layout.map.servers.items():
        if not server and layout.stores.own_server(home):
            message = f"{shard_of(home)} is on the main store, so its throttle_shards is ignored."
            yield Finding("shards", "warning", message, "To move it, give it a new name.")


def _homes(app: Any, known: Directory) -> Iterator[Finding]:
    """Find the rules that are not where this code wants them."""
    shards, seen = known.layout.map, set[str]()
    for move in unfinished(shards):
        names, target = ", ".join(move.rules), describe_home(move.target)
        message = f"The move of {names} to {target} is not finished, and no job starts meanwhile."
        yield Finding("shards", "fault", message, f"Unless that is running: {REMEDY}")
    for task, throttled in throttled_tasks(app.tasks).items():
        seen.update(name for name, _ in throttled.rules)
        placed = _with_new_rules(known, task, throttled.rules)
        if placed and (complaint := placed.complaint(f"The task {task}", throttled.rules)):
            if placed.obstacle(throttled.rules):
                yield Finding("shards", "fault", f"{complaint} Its jobs are held.", REMEDY)
            else:
                yield Finding("shards", "warning", complaint, REMEDY)
    for name, limit in known.stored.limits.items():
        home, wish = shards.destination(name), home_of(limit.shard)
        if name not in seen and name in shards.rules and home != wish:
            message = f"{name} is in {describe_home(home)}, and declared for {describe_home(wish)}."
            yield Finding("shards", "warning", message, REMEDY)


def _with_new_rules(known: Directory, task: str, rules: Rules) -> ShardMap | None:
    """Return the map as it will be once the task's new rules have joined its others, if any."""
    shards = known.layout.map
    stored = {*shards.rules, *known.stored.limits}
    names = [name for name, _ in rules]
    others = [name for name in (*names, *known.stored.tasks.get(task, ())) if name in stored]
    if not others:
        return None
    new = {name: Residence(shards.destination(others[0])) for name in names if name not in stored}
    return replace(shards, rules=shards.rules | new)

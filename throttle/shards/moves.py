"""Moves rules from one home to another, so that they are never open in both. `migrate` does this.

1. The map records the move. From then on, new jobs go to the target, and are held there.
2. The gates close, and the running jobs end.
3. The old gates are sealed. Jobs, producers' places, limiters and controls go into transit.
4. The gates open at the target, and the map says so.

A move that has begun always goes through. Each step may be done again, or by two processes at
once, so there is no lock and no record of progress. A partition refuses the calls of a move once
it knows of a later one, by their generations.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from throttle.shards.map import ShardMap
from throttle.shards.transit import deliver
from throttle.store.admin.reports import Lane, catalogue
from throttle.store.connection.script import Relocated, Store, compact
from throttle.store.partitions import partitions_for, partitions_of, shared_partition
from throttle.store.stores import Stores
from throttle.store.wire.placement import Placement, TaskSpec, offer
from throttle.store.wire.tokens import ALL, to_text, to_token

# How long a rate rule waits for its running jobs, whose refunds and RetryAfter would move with it.
LONGEST_WAIT = 5.0
KEYS_A_CALL = 25


@dataclass(frozen=True)
class Move:
    home: str
    target: str
    rules: tuple[str, ...]


def group_moves(routes: Iterable[tuple[str, str, str]]) -> list[Move]:
    """Each route is a rule, its home and its target. Rules that go the same way go together."""
    rules = defaultdict[tuple[str, str], list[str]](list)
    for name, home, target in sorted(routes):
        rules[home, target].append(name)
    return [Move(*route, tuple(names)) for route, names in rules.items()]


def unfinished(found: ShardMap) -> list[Move]:
    moving = filter(found.is_moving, found.rules)
    return group_moves((name, found.home(name), found.destination(name)) for name in moving)


def expected_tasks(reply: dict[str, Any]) -> dict[str, list[str]]:
    """Return the rules of the tasks that were paused before any worker had them."""
    return {to_text(task): [*map(to_text, x)] for task, x in dict(reply["expected"]).items()}


def begin(stores: Stores, move: Move) -> None:
    fields = {"home": move.home, "target": move.target, "server": stores.own_server(move.target)}
    rules = [to_token(name) for name in move.rules]
    found = stores.main.call("move", {"step": "begin", "rules": rules, **fields})[0]
    stores.learn(ShardMap.read(found["map"]))


def finish(stores: Stores, move: Move, specs: Mapping[str, TaskSpec]) -> Iterator[int]:
    """Do a move that the map has. Yield the number of jobs in each step, or 0 to wait a moment."""
    with suppress(Relocated):  # Another process has finished it, and a later one has begun.
        yield from _Mover(stores, move, specs).run()


def finish_inherited(stores: Stores) -> None:
    """An earlier release's workers moved rules. What they began is part of the change of format."""
    for move in unfinished(stores.map):
        if stores.map.rules[move.rules[0]].is_inherited:
            all(finish(stores, move, {}))  # It stops where it would have to wait.


class _Mover:
    def __init__(self, stores: Stores, move: Move, specs: Mapping[str, TaskSpec]) -> None:
        self._stores, self._move, self._specs = stores, move, specs
        self._targets: list[str] = []  # Those with parcels, as the last call said.
        known, found = catalogue(stores.main), stores.map
        # Another process may have finished the move since the caller read the map.
        same = (x for x in unfinished(found) if (x.home, x.target) == (move.home, move.target))
        self._rules = [name for each in same for name in each.rules]
        self._generations = {to_token(x): found.rules[x].generation for x in self._rules}
        self._limits = {x: known.limits[x] for x in self._rules if x in known.limits}
        expected = expected_tasks(stores.main.call("move", {})[0])
        self._tasks = {task: set(names) for task, names in {**expected, **known.tasks}.items()}
        for task, spec in specs.items():
            self._tasks.setdefault(task, set()).update(name for name, _ in spec.rules)

    def run(self) -> Iterator[int]:
        home, target = self._move.home, self._move.target
        if not self._rules:
            return
        self._set_gates(target, "closed")
        if home != target and self._stores.map.is_listed(home):
            while any(map(self._must_wait, self._set_gates(home, "closed"))):
                yield 0
            self._set_gates(home, "sealed")
            for partition in partitions_of(home):
                yield from self._empty(self._stores[partition])
        self._set_gates(target, "open")
        fields = {"step": "finish", "rules": self._generations, "home": home}
        self._stores.learn(ShardMap.read(self._stores.main.call("move", fields)[0]["map"]))

    def _set_gates(self, home: str, state: str) -> list[dict[str, Any]]:
        fields = {"rules": self._generations, "state": state, **offer(self._limits)}
        return [self._stores[each].call("gate", fields)[0] for each in partitions_of(home)]

    def _must_wait(self, gate: dict[str, Any]) -> bool:
        """A Concurrency's permits must all come back to where they were taken."""
        counts_permits = {to_token(name) for name, x in self._limits.items() if not x.period}
        running = dict(gate["running"]).items()
        return any(name in counts_permits or age / 1e6 < LONGEST_WAIT for name, age in running)

    def _empty(self, source: Store) -> Iterator[int]:
        lanes = catalogue(source).lanes
        for lane in lanes:
            self._tasks.setdefault(lane.task, set()).update(name for name, _ in lane.rules)
        for lane in lanes:
            if not self._tasks[lane.task].isdisjoint(self._rules):
                yield from self._send_jobs(source, lane)
        self._send_places(source)
        for rule in self._rules:
            self._send_state(source, rule)
        for target in partitions_of(self._move.target):  # With all that a dead mover has left.
            deliver(self._stores, source, target)

    def _send(self, source: Store, **fields: Any) -> dict[str, Any]:
        found = source.call("send", compact(rules=self._generations, **fields))[0]
        self._targets = list(found["in_transit"])
        return found

    def _deliver(self, source: Store) -> None:
        for target in set(self._targets).intersection(partitions_of(self._move.target)):
            deliver(self._stores, source, target)

    def _send_jobs(self, source: Store, lane: Lane) -> Iterator[int]:
        unique = self._specs[lane.task].unique if lane.task in self._specs else None
        while (found := source.call("movable", {"what": "jobs", "lane": lane.id})[0])["items"]:
            new = {
                job: Placement(lane.id, found["text"], line, costs).in_home(self._move.target)
                for job, line, costs in found["items"]
            }
            jobs = [(job, each.partition, each.lane) for job, each in new.items()]
            lanes = {each.lane: each.lane_text for each in new.values()}
            sent = self._send(source, jobs=jobs, lanes=lanes, unique=unique, **{"from": lane.id})
            self._deliver(source)
            yield sent["done"]

    def _send_places(self, source: Store) -> None:
        for page in _pages(source, what="places"):
            places = [
                (place, shared_partition(self._move.target, [demands[0][1]]))
                for place, demands in page
                if any(rule in self._generations for rule, _, _ in demands)
            ]
            if places:
                self._send(source, places=places)

    def _send_state(self, source: Store, rule: str) -> None:
        tasks = sorted(to_token(task) for task, names in self._tasks.items() if rule in names)
        fields = {"rule": to_token(rule), "tasks": tasks}
        for keys in chain([[ALL]], _pages(source, what="keys", **fields)):
            # A dormant pause that has passed on is noted as `<old key>|<new key>`.
            left = [(key, partitions_for(self._move.target, key.split("|")[0])) for key in keys]
            while left:
                sent = self._send(source, keys=left[:KEYS_A_CALL], **fields)
                left = left[sent["done"] :]
            if keys:
                self._deliver(source)


def _pages(source: Store, **fields: Any) -> Iterator[list[Any]]:
    page: dict[str, Any] = {"cursor": "0"}
    while "cursor" in page:
        after = compact(cursor=page["cursor"], part=page.get("part"))
        page = source.call("movable", fields | after)[0]
        yield list(page["items"])

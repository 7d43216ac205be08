"""What a `target` and `key` stand for, among the app's own rules and those in the store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum
from functools import cached_property
from typing import Any

from celery.utils.time import rate

from throttle.client.hiding import Hiding
from throttle.errors import InvalidRule, UnknownRule
from throttle.rules.batch import Batch
from throttle.rules.configured import shares_rate_limit
from throttle.rules.declarations import throttled_tasks
from throttle.rules.keys import shorten, to_key
from throttle.rules.kinds import Rule, spec_of, to_cost
from throttle.rules.limits import Limit
from throttle.rules.quantities import show
from throttle.shards.layout import read_layout
from throttle.store.admin import keys
from throttle.store.admin.controls import Part, Scope
from throttle.store.admin.reports import Lane, Workers
from throttle.store.admin.reports import workers as read_workers
from throttle.store.connection.script import Store, compact
from throttle.store.partitions import MAIN, home_of
from throttle.store.stores import Stores
from throttle.store.wire.pools import pool_tokens
from throttle.store.wire.tokens import to_token


class Every(Enum):
    """The default of `target` and `key`, since None is a key like any other."""

    ALL = "all"

    def __repr__(self) -> str:
        return "ALL"


ALL = Every.ALL
Target = Any  # A rule, a rule's name, or a task or its name.


@dataclass(frozen=True)
class Selection:
    scope: Scope
    lanes: list[Lane]
    parts: list[Part]


def key_token(key: object) -> str:
    try:
        return to_token(to_key(key))
    except ValueError as error:
        raise InvalidRule(f"key={show(key)} is not a key: {error}.") from None


class Directory:
    def __init__(self, app: Any, stores: Stores) -> None:
        self._own = throttled_tasks(app.tasks)
        shards = {
            name: spec_of(x).limit.shard for task in self._own.values() for name, x in task.rules
        }
        homes = {name: home_of(shard) for name, shard in shards.items() if shard}
        self.layout, catalogue = read_layout(stores, homes)
        self._app, self.stored, self.lanes = app, catalogue, catalogue.lanes
        self.limits = dict(catalogue.limits)  # What the store has is what is in force.
        self.tasks = {task: list(names) for task, names in catalogue.tasks.items()}
        self.hiding = Hiding(self)
        self.pooled_lanes = [lane for lane in self.lanes if lane.pools]
        self._keyed: dict[str, bool] = {}
        self._own_rules: dict[str, list[Rule]] = {}
        self._per_host = {name for lane in self.lanes for name in lane.per_host}
        self._with_keys = {name for name, source in catalogue.keys if source != "none"}
        for name, source in catalogue.keys:
            self._keyed[name] = self._keyed.get(name, False) or source == "selector"
            self._per_host |= {name} if source == "host" else set()
        for task, throttled in self._own.items():
            is_deployed = task in self.tasks
            for name, rule in throttled.rules:
                self._own_rules.setdefault(name, []).append(rule)
                self._keyed[name] = self._keyed.get(name, False) or bool(spec_of(rule).key)
                self._per_host |= {name} if spec_of(rule).per_host else set()
                if not is_deployed:
                    self.limits.setdefault(name, spec_of(rule).limit)
                    self._add(task, name)
        for lane in self.lanes:
            self.tasks.setdefault(lane.task, [])
            for name, keyed in lane.rules:
                self._add(lane.task, name)
                self._keyed[name] = self._keyed.get(name, False) or keyed

    def _add(self, task: str, name: str) -> None:
        names = self.tasks.setdefault(task, [])
        if name not in names:
            names.append(name)

    def workers(self) -> list[Workers]:
        """Each is in every partition."""
        return read_workers(self.layout.answering()[0])

    def require(self, scope: Scope) -> None:
        """Raise unless all partitions that these jobs belong in have answered."""
        self.layout.require(self.layout.homes_of(scope.limits, scope.key))

    def is_unknown_to_main(self, scope: Scope) -> bool:
        """Whether a scope is in a shard, and the main partition answers but has not heard of it."""
        stored = self.stored.tasks if scope.kind == "task" else self.stored.limits
        elsewhere = [*self.layout.missing, *self.layout.homes_of(scope.limits)]
        return scope.name not in stored and MAIN not in elsewhere

    @cached_property
    def _tasks_by_rule(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for task in sorted(self.tasks):
            for name in self.tasks[task]:
                found.setdefault(name, []).append(task)
        return found

    def tasks_of(self, name: str) -> list[str]:
        return list(self._tasks_by_rule.get(name, ()))

    def own_rules(self, name: str) -> list[Rule]:
        """Return the rule objects of this name that are on the app's tasks."""
        return self._own_rules.get(name, [])

    def lanes_by_store(self, name: str) -> Iterator[tuple[Store, list[str]]]:
        """Yield each partition that may have a rule's keys, with its lanes of that rule."""
        lanes = [lane for lane in self.lanes if name in dict(lane.rules)]
        partitions = {*self.layout.homes_of([name]), *(lane.partition for lane in lanes)}
        for store in self.layout.answering(partitions):
            yield store, [lane.id for lane in lanes if lane.partition == store.partition]

    def listed_keys(self, name: str) -> Iterator[str]:
        """Yield the tokens of a rule's keys that have jobs or controls, perhaps more than once."""
        yield from self.pool_of(name)
        for store, lanes in self.lanes_by_store(name):
            yield from keys.every(store, name, self.tasks_of(name), lanes)

    def is_keyed(self, name: str) -> bool:
        return self._keyed.get(name, False)

    def may_have_keys(self, name: str) -> bool:
        """A rule of which neither this process nor the store can tell may have keys."""
        is_chosen = self.is_per_host(name) or bool(self.pool_of(name))
        return self._keyed.get(name, True) or is_chosen or name in self._with_keys

    def pool_of(self, name: str) -> tuple[str, ...]:
        """Return the tokens of the keys in a rule's AnyOf, if it has one."""
        pools = [spec_of(rule).pool for rule in self.own_rules(name)]
        own = [token for pool in pools if pool for token in pool_tokens(pool)]
        held = [token for lane in self.pooled_lanes for token in lane.pools.get(name, ())]
        return tuple(dict.fromkeys(own + held))

    def is_per_host(self, name: str) -> bool:
        """Its keys are machines, so no job has one."""
        return name in self._per_host

    def tasks_in(self, scope: Scope) -> list[str]:
        return [scope.name] if scope.kind == "task" else self.tasks_of(scope.name)

    def twins_of(self, scope: Scope) -> list[Scope]:
        """A task and a rule that only it uses are the same jobs, whichever name paused them."""
        if scope.kind == "task":
            names = [name for name in scope.limits if self.tasks_of(name) == [scope.name]]
        else:
            names = [task for task in self.tasks_of(scope.name) if self.tasks[task] == [scope.name]]
        kind = "rule" if scope.kind == "task" else "task"
        return [scope._replace(kind=kind, name=name) for name in names]

    def names_around(self, target: Target) -> set[str]:
        """Return the names under which a change to the target's jobs may be recorded."""
        scope = self.select(target).scope
        return {*scope.limits, *self.tasks_in(scope)}

    def requeueable(self, target: Target) -> tuple[list[Lane], list[str]]:
        """Return lanes and tasks. Another app may share the store, and has its own broker."""
        if target is ALL:
            tasks = [task for task in self.tasks if task in self._app.tasks]
            return [lane for lane in self.lanes if lane.task in tasks], tasks
        selection = self.select(target)
        return selection.lanes, self.tasks_in(selection.scope)

    def cost_of(self, task: str, name: str) -> float | None:
        """Return what each of a task's jobs costs under a rule, if the app has that as fixed."""
        rules = (
            [rule for each, rule in self._own[task].rules if each == name]
            if task in self._own
            else []
        )
        if not rules or any(spec_of(rule).cost for rule in rules):
            return None
        return sum(to_cost(rule.cost) for rule in rules)

    def batch_of(self, task: str) -> Batch | None:
        return self._own[task].declaration.decorated.batch if task in self._own else None

    def varied(self) -> set[str]:
        """Return the rules under which held jobs may differ in cost."""
        pairs = {(lane.task, name) for lane in self.lanes for name, _ in lane.rules}
        return {name for task, name in pairs if self.cost_of(task, name) is None}

    def rate_limit_of(self, task: str) -> float:
        """Return the starts a second that the app's `rate_limit` allows each worker, or 0."""
        if task not in self._own or self._app.conf.worker_disable_rate_limits:
            return 0
        own = self._app.tasks[task]
        return 0 if shares_rate_limit(own) else float(rate(own.rate_limit))

    def route_of(self, task: str) -> str | None:
        """Return the queue that the app sends a task to, unless a call says otherwise."""
        if task not in self._app.tasks:
            return None
        options = {"queue": getattr(self._app.tasks[task], "queue", None)}
        return str(self._app.amqp.router.route(compact(**options), task, (), {})["queue"].name)

    def new_home(self, task: str, queue: str, workers: Iterable[Workers]) -> str | None:
        """Return the queue to which a task has moved from one where no live worker takes it."""
        homes = {home for each in workers if task in each.tasks for home in each.queues}
        route = self.route_of(task)
        if route:
            return route if route != queue and (route in homes or not homes) else None
        return min(homes, default=None)

    def select(self, target: Target, key: object = ALL) -> Selection:
        kind, name = self._identify(target)
        names = [name] if kind == "rule" else self.tasks[name]
        limits = {each: self.limits[each] for each in names if each in self.limits}
        scope = Scope(kind, name, limits)
        if key is not ALL:
            scope = scope._replace(
                key=self.hiding.resolve(scope, self._key_token(name, names, key))
            )
        lanes = [
            lane
            for lane in self.lanes
            if (name in dict(lane.rules) if kind == "rule" else lane.task == name)
        ]
        if scope.key is None:
            return Selection(scope, lanes, [Part(x.id, partition=x.partition) for x in lanes])
        parts = [
            Part(lane.id, to_token(rule), scope.key, lane.partition)
            for lane in lanes
            for rule, keyed in dict.fromkeys(lane.rules)
            if keyed and rule in names
        ]
        return Selection(scope, lanes, parts)

    def select_rule(self, target: Target, key: object) -> tuple[Scope, Limit]:
        """Return the scope of one rule, and its declared limit. A task stands for its only rule."""
        scope = self.select(target, key).scope
        if len(scope.limits) != 1:
            raise UnknownRule(
                f"{scope.name} has {len(scope.limits)} rules, and this is for one. "
                f"Name it: {', '.join(scope.limits)}."
            )
        [(name, limit)] = scope.limits.items()
        return scope._replace(kind="rule", name=name), limit

    def select_keyed_rule(self, target: Target) -> tuple[str, Limit]:
        """Return the name and limit of a rule. A task stands for its only rule that has keys."""
        scope = self.select(target).scope
        names = [name for name in scope.limits if self.may_have_keys(name)] or list(scope.limits)
        if len(names) != 1:
            raise UnknownRule(
                f"{scope.name} has {len(names)} rules, and keys are listed for one. "
                f"Name it: {', '.join(names)}."
            )
        return names[0], scope.limits[names[0]]

    def _key_token(self, target: str, names: list[str], key: object) -> str:
        if not any(map(self.may_have_keys, names)):
            raise InvalidRule(f"{target} has no key, so key= matches nothing. Leave it out.")
        return key_token(key)

    def _identify(self, target: Target) -> tuple[str, str]:
        if isinstance(target, Rule):
            name = target.name or self._name_of(target)
            self.limits.setdefault(name, spec_of(target).limit)
            self._own_rules.setdefault(name, []).append(target)
            if spec_of(target).key:
                self._keyed[name] = True
            elif spec_of(target).per_host:
                self._per_host.add(name)
            return "rule", name
        given = str(getattr(target, "name", target))
        known = {**dict.fromkeys(self.tasks, "task"), **dict.fromkeys(self.limits, "rule")}
        for name in (given, shorten(given)):
            if name in known:
                return known[name], name
        alike = [name for name in known if name.casefold() == given.strip().casefold()]
        if len(alike) == 1:
            return known[alike[0]], alike[0]
        ends_so = [name for name in known if name.endswith(f".{given}")]
        near = alike or ends_so or get_close_matches(given[:300], known, 1, 0.5)
        advice = f"Did you mean {near[0]!r}?" if near else "`status` lists those that there are."
        raise UnknownRule(f"No rule or throttled task is called {show(given)}. {advice}")

    def _name_of(self, rule: Rule) -> str:
        names = [name for task in self._own.values() for name, own in task.rules if own is rule]
        if len(names) > 1:
            raise UnknownRule(
                f"{rule!r} gives each of its tasks a limit of its own. Name one, such as "
                f"{names[0]!r}."
            )
        if names:
            return names[0]
        raise UnknownRule(f"{rule!r} has no name and is on none of this app's tasks. Give a name.")

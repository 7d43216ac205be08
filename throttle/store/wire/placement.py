"""Limits, task specs and a job's lane and line, in the form that the Lua reads."""

from __future__ import annotations

import hashlib
import json
from base64 import urlsafe_b64encode
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from throttle.rules.batch import Batch, size_of_retry
from throttle.rules.declarations import ThrottledTask
from throttle.rules.demands import Demand
from throttle.rules.keys import Key
from throttle.rules.kinds import Rule, spec_of
from throttle.rules.limits import Limit
from throttle.rules.unique import Unique
from throttle.store.connection.script import compact, micros
from throttle.store.partitions import MAIN, home_of, shard_of, shared_partition
from throttle.store.wire.pools import describe_pool, pool_version
from throttle.store.wire.singletons import singleton_of
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token

NO_LARGEST_COST = 1e300  # JSON has no infinity.


def digest(text: str) -> str:
    return urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:9]).decode()


def canonical(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True)


@lru_cache(maxsize=1024)
def _size(limit: Limit) -> dict[str, Any]:
    period = micros(limit.period)
    calendar = limit.tz and f"{period}@{limit.tz}"
    return compact(
        kind=limit.kind,
        count=limit.count,
        period=period,
        burst=limit.burst,
        calendar=calendar,
        unlimited=limit.unlimited,
    )


@lru_cache(maxsize=1024)
def encode_limit(limit: Limit) -> str:
    """Equal limits give equal text, which is how the store tells that one has changed."""
    fields = _size(limit) | compact(
        shape=f"{limit.kind}/{micros(limit.period)}",
        margin=micros(limit.margin),
        tz=limit.tz,
        chosen_margin=limit.chosen_margin,
        max_waiting=limit.max_waiting,
        floor=limit.floor,
        warm_up=limit.warm_up and micros(limit.warm_up),
        reserve=limit.reserve,
        overflow=limit.overflow,
        sized=limit.sized,
        unenforced=limit.unenforced,
        limits=limit.limits and {to_token(key): _size(own) for key, own in limit.limits.items()},
        show_keys=limit.show_keys,
        shard=home_of(limit.shard) or None,
    )
    if limit.during:
        fields["schedule"] = canonical([limit.during_tz, *(cron for cron, _ in limit.during)])
        fields["during"] = [compact(limit=each and _size(each)) for _, each in limit.during]
    if limit.during or limit.unlimited:
        fields["largest"] = min(max(c.largest_cost for c in limit.ceilings()), NO_LARGEST_COST)
    return canonical(fields)


def decode_limit(text: str) -> Limit:
    fields = json.loads(text)

    def sized(size: dict[str, Any], **options: Any) -> Limit:
        options |= {name: fields.get(name) for name in ("tz", "chosen_margin", "max_waiting")}
        count, period, burst = size["count"], size["period"] / 1e6, size.get("burst")
        return Limit(
            fields["kind"], count, period, burst, unlimited=size.get("unlimited"), **options
        )

    names = ("floor", "reserve", "overflow", "sized", "unenforced", "show_keys")
    options = {name: fields.get(name) for name in names}
    options["shard"] = shard_of(fields.get("shard", MAIN))
    if "warm_up" in fields:
        options["warm_up"] = fields["warm_up"] / 1e6
    if "limits" in fields:
        options["limits"] = {from_token(key): sized(own) for key, own in fields["limits"].items()}
    if "schedule" in fields:
        options["during_tz"], *crons = json.loads(fields["schedule"])
        limits = [sized(each["limit"]) if each else None for each in fields["during"]]
        options["during"] = tuple(zip(crons, limits, strict=True))
    return sized(fields, **options)


def offer(limits: Mapping[str, Limit]) -> dict[str, Any]:
    """Return the input with which a call tells the store of these rules."""
    return {"limits": {to_token(name): encode_limit(limit) for name, limit in limits.items()}}


def encode_size(limit: Limit | None) -> dict[str, Any] | bool:
    """Return what `sized_by` gave. False stands for the declared limit."""
    return _size(limit) if limit else False


def key_token(demand: Demand) -> str:
    has_key = demand.key is not None or spec_of(demand.rule).key
    return to_token(demand.key) if has_key else ALL


class Placement(NamedTuple):
    lane: str
    lane_text: str
    line: str
    costs: list[float]
    sizes: list[dict[str, Any] | bool] | None = None
    weight: float | None = None
    unique: dict[str, Any] | None = None  # The job's `value`, with the task's options.
    partition: str = MAIN
    hidden: list[str] | None = None  # The rules whose keys come from hidden arguments.
    batch_size: int | None = None  # For a retry: the most jobs that its batch may have.
    singleton: str | None = None  # What it shares with the jobs that it keeps from running.

    @property
    def task(self) -> str:
        return _task_of(self.lane_text)

    def in_home(self, home: str) -> Placement:
        """Return the same placement in another home, where its first key chooses the way."""
        _group, *keys = self.line.split("|")[:-1]
        partition = shared_partition(home, keys[:1] or [ALL] * len(self.costs))
        lane, text = _lane_in(self.lane_text, partition)
        return self._replace(lane=lane, lane_text=text, partition=partition)

    def parked(self, partition: str) -> Placement:
        """Return a placement in another partition, for while the job's own is down.

        Its task spec is never in force, so workers keep trying to take it in where it belongs.
        """
        own = json.loads(self.lane_text)
        lane: dict[str, Any] = {name: own[name] for name in ("queue", "task", "priority")} | {
            "rules": []
        }
        lane |= dict.fromkeys(("keyed", "bounded", "fair"), False)
        text = canonical(lane | {"plan": f"{partition}>{self.partition}", "is_parked": True})
        return Placement(digest(text), text, "|", [], partition=partition)


@lru_cache(maxsize=1024)
def _task_of(lane_text: str) -> str:
    return to_text(json.loads(lane_text)["task"])


@lru_cache(maxsize=1024)
def _lane_in(text: str, partition: str) -> tuple[str, str]:
    text = canonical(compact(**json.loads(text) | {"partition": partition or None}))
    return digest(text), text


class TaskSpec:
    """One version of a task's decorator, or of its having none: all that decides a placement.

    Limits are no part of it, so changing one moves no job. Its jobs go to its `home`, which is
    where the code wants them until whoever reads the map of shards sets it.
    """

    def __init__(self, task: str, throttled: ThrottledTask | None = None) -> None:
        self.task = task
        self.throttled = throttled
        self.rules = throttled.rules if throttled else []
        declaration = throttled.declaration if throttled else None
        self._fair_by = declaration.fair_by if declaration else None
        self._weight = declaration.weight if declaration else None
        self.unique = declaration and declaration.unique and _describe_unique(declaration.unique)
        self.batch = declaration.decorated.batch if declaration else None
        self.home = home_of(spec_of(self.rules[0][1]).limit.shard) if self.rules else MAIN
        singleton = declaration and declaration.singleton
        version = [
            [_describe_rule(name, rule) for name, rule in self.rules],
            self._fair_by and self._fair_by.version,
            *([self._weight.version] if self._weight else []),
            *([_describe_batch(self.batch, [x for _, x in self.rules])] if self.batch else []),
            *([["singleton", singleton._picker.version]] if singleton else []),
        ]
        self.id = digest(canonical(version)) if throttled else ""
        self._lanes: dict[tuple[object, ...], tuple[str, str]] = {}

    def place(
        self,
        queue: str,
        priority: int,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        headers: Mapping[str, Any],
    ) -> Placement:
        """Run the selectors, or raise InvalidJob. Lower priorities go first."""
        task, call = self.throttled, (args, kwargs, headers)
        if not task:
            return self.file(queue, priority, [], None)
        demands, group = task.examine(*call)
        placement = self.file(queue, priority, demands, group)
        if self._weight:
            placement = placement._replace(weight=task.weight(*call))
        if self.unique and (value := task.unique_value(*call)):
            singleton = singleton_of(task, queue, priority, value, demands, group)
            placement = placement._replace(
                unique={"value": value, **self.unique}, singleton=singleton
            )
        if self.batch:
            placement = placement._replace(batch_size=size_of_retry(headers))
        return placement

    def file(self, queue: str, priority: int, demands: list[Demand], group: Key) -> Placement:
        """Jobs that are exempt from a rule get a lane of their own."""
        partition = self.home and shared_partition(self.home, map(key_token, demands))
        identity = (queue, priority, partition, *[id(demand.rule) for demand in demands])
        if identity not in self._lanes:
            self._lanes[identity] = self._describe_lane(queue, priority, demands, partition)
        line, sizes = f"{to_token(group)}|" if self._fair_by else "|", None
        for demand in demands:
            if spec_of(demand.rule).key:
                line += f"{to_token(demand.key)}|"
            if spec_of(demand.rule).sized_by and sizes is None:
                sizes = [encode_size(each.limit) for each in demands]
        costs = [demand.cost for demand in demands]
        if self.batch:  # Under a rule with no cost, a job has its share of a full batch's permit.
            costs = [x.cost if spec_of(x.rule).has_cost else 1 / self.batch.size for x in demands]
        hidden = [to_token(demand.name) for demand in demands if demand.hides] or None
        lane, text = self._lanes[identity]
        return Placement(lane, text, line, costs, sizes, partition=partition, hidden=hidden)

    def _describe_lane(
        self, queue: str, priority: int, demands: list[Demand], partition: str
    ) -> tuple[str, str]:
        per_host = [spec_of(demand.rule).per_host for demand in demands]
        lane = compact(
            queue=to_token(queue),
            task=to_token(self.task),
            priority=priority,
            plan=self.id,
            rules=[(to_token(demand.name), bool(spec_of(demand.rule).key)) for demand in demands],
            keyed=any(spec_of(demand.rule).key for demand in demands),
            bounded=any(spec_of(demand.rule).limit.max_waiting is not None for demand in demands),
            fair=bool(self._fair_by),
            weighted=True if self._weight else None,
            batch=self.batch and _describe_batch(self.batch, [each.rule for each in demands]),
            per_host=per_host if any(per_host) else None,
            pool=describe_pool(demands),
            partition=partition or None,  # So that no two partitions have a lane of one id.
        )
        text = canonical(lane)
        return digest(text), text


def _describe_unique(unique: Unique) -> dict[str, Any]:
    return compact(
        selector=digest(ascii(unique._picker.version))[:6],
        keep=unique.keep,
        quiet=micros(unique.quiet),
        within=None if unique.within is None else micros(unique.within),
    )


def _describe_batch(batch: Batch, rules: list[Rule]) -> dict[str, Any]:
    summed = [spec_of(rule).has_cost for rule in rules]
    return compact(size=batch.size, within=micros(batch.within) or None, summed=summed)


def _describe_rule(name: str, rule: Rule) -> list[object]:
    """The last three are left out unless used, so that stored task specs keep their ids."""
    spec = spec_of(rule)
    limit = spec.limit
    # The sizes that held jobs carry are made from these.
    sizing = spec.sized_by and [
        spec.sized_by.version,
        limit.kind,
        limit.burst,
        limit.tz,
    ]
    return [
        name,
        spec.key and spec.key.version,
        spec.cost.version if spec.cost else float(rule.cost),  # type: ignore[arg-type]
        limit.max_waiting is None,
        *([sizing] if sizing else []),
        *(["per host"] if spec.per_host else []),
        *([pool_version(spec.pool)] if spec.pool else []),
    ]

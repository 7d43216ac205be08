"""Puts a question to the forecast: which lines are meant, with what added, under which limit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timezone
from heapq import nlargest
from math import inf
from operator import itemgetter
from typing import Any

from throttle.client.targets import Directory, Selection
from throttle.forecast.backlog import Batching, Estimate, Limiter, Line, Load
from throttle.forecast.endings import Ending, ending, stuck_on
from throttle.forecast.estimate import estimate
from throttle.forecast.rivals import Rivals
from throttle.formatting import number
from throttle.rules.kinds import spec_of
from throttle.rules.limits import Limit
from throttle.store.admin.reports import Lane
from throttle.store.admin.snapshots import Forecast, StuckKey
from throttle.store.admin.survey import Focus, Survey, Surveyor
from throttle.store.partitions import describe_partitions
from throttle.store.wire.tokens import ALL, from_token

RATE_LIMIT = "Celery's rate_limit"  # The forecast counts it as a rule, with the task as its key.
MOST_STUCK = 20


def rule_of(limiter: Limiter | None) -> str | None:
    """Return None for what is no rule of ours: the workers' slots, or Celery's `rate_limit`."""
    return limiter.rule if limiter and limiter.rule != RATE_LIMIT else None


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="seconds")


class Forecaster:
    """It is for one question, since it keeps what it has read."""

    def __init__(self, known: Directory) -> None:
        self._known = known
        self._workers = known.workers()
        per_host = set(filter(known.is_per_host, known.limits))
        self._surveyor = Surveyor(
            known.layout, known.limits, known.varied(), per_host, self._pool_of, self._workers
        )
        self._rate_limits: dict[str, Limiter] = {}  # By task.

    def of_rules(self, names: Iterable[str], task: str | None) -> dict[str, dict[str, Any]]:
        """Return each rule's part of its status: when its backlog ends, or one task's under it."""
        lanes = [lane for lane in self._known.lanes if task in (None, lane.task)]
        names = set(names)
        own_lanes = (lane for lane in lanes if not names.isdisjoint(dict(lane.rules)))
        found = self._surveyor.read(self._near(own_lanes))
        self._add_rate_limits(found.lines)
        lines: dict[str, list[Line]] = {name: [] for name in names}
        for line in found.lines:
            for demand in line.demands:
                if demand.limiter.rule in names and task in (None, line.task):
                    lines[demand.limiter.rule].append(line)
        distinct = set(map(tuple, lines.values()))  # A task's own rules have the same lines.
        rivals = Rivals(found.lines, found.now)
        ends = {wanted: ending(wanted, rivals.estimate) for wanted in distinct}
        return {
            name: _drain(name, ends[tuple(own)], own, found) | self._stuck(ends[tuple(own)])
            for name, own in lines.items()
        }

    def of_job(self, focus: Focus, turn: float) -> tuple[Estimate, float] | None:
        """Return when a job starts, and the time, or None if its line is not found.

        `turn` is how far into a round its line comes.
        """
        lanes = self._near(lane for lane in self._known.lanes if lane.id == focus.lane)
        found = self._surveyor.read(lanes, focus=focus)
        if not found.focus:
            return None
        self._add_rate_limits(found.lines)
        alone = estimate(found.focus, found.focus, found.now, last_only=True)
        found.focus[-1].jobs -= 1 - turn  # It need not wait for the end of its last round.
        among = estimate(found.lines, found.focus, found.now, last_only=True)
        return max(among, alone, key=lambda x: inf if x.seconds is None else x.seconds), found.now

    def of_target(self, selection: Selection, add: int, limit: Limit | None) -> Forecast:
        scope, notes = selection.scope, list[str]()
        tasks = self._known.tasks_in(scope)
        keys = (
            self._keys_of(tasks[0], selection)
            if tasks
            else [(scope.name, ALL if scope.key is None else scope.key)]
        )
        task = tasks[0] if tasks else ""
        lanes = self._near(selection.lanes, [rule for rule, _ in keys] if add else [])
        found = self._surveyor.read(lanes, selection.parts, also=[(task, *key) for key in keys])
        wanted = [line for line in found.lines if _is_meant(line, selection)]
        held = self._count(found, wanted, selection)
        if any(line.may_take(scope.key) for line in wanted):
            notes.append("It is for all the jobs, since each gets its key only as it starts.")
        if add and not all(line.is_sent_back for line in wanted):
            _add_behind(wanted, found, add)
        elif add:
            wanted.append(self._new_line(task, keys, add, notes))
            found.lines.append(wanted[-1])
        for (rule, key), limiter in found.limiters.items():
            if limit and rule in scope.limits and scope.key in (None, key):
                # As an override would: one for all keys yields to a key's own.
                own = limiter.overrides[: limiter.own_overrides] if scope.key is None else []
                if not limiter.is_enforced:
                    notes.append(f"It assumes that {rule} is enforced, which it is not now.")
                limiter.overrides, limiter.is_enforced = [*own, (limit, inf)], True
        self._add_rate_limits(found.lines)
        end = ending(wanted, lambda some: estimate(found.lines, some, found.now))
        seconds, binding, reason = end.estimate
        ends_at = None if seconds is None else moment(found.now + seconds)
        notes += _assumptions(wanted) + self._rate_limit_notes(wanted)
        missing = describe_partitions(self._known.layout.missing)
        notes += [f"It leaves out {each}, from which no answer came." for each in missing]
        moving = filter(self._known.layout.map.is_moving, scope.limits)
        notes += [f"It leaves out the pause while {each} moves between shards." for each in moving]
        notes = list(dict.fromkeys(notes))
        return Forecast(
            held + add, seconds, ends_at, rule_of(binding), reason, notes, **self._stuck(end)
        )

    def _pool_of(self, task: str, rule: str) -> tuple[str, ...]:
        """Tasks that share a rule may each have a pool of their own."""
        lanes = (lane for lane in self._known.pooled_lanes if lane.task == task)
        return next((x.pools.get(rule, ()) for x in lanes), None) or self._known.pool_of(rule)

    def _stuck(self, end: Ending) -> dict[str, Any]:
        """Return the fields that name what an end leaves out, the largest backlogs first."""
        keys = []
        for (limiter, reason), jobs in nlargest(MOST_STUCK, end.stuck.items(), key=itemgetter(1)):
            rule = str(limiter.rule)
            key = self._known.hiding.shown(rule, from_token(limiter.key))
            keys.append(StuckKey(rule, key, round(jobs), reason))
        return {"stuck": round(sum(end.stuck.values())), "stuck_keys": keys}

    def is_rate_limited(self, task: str, queue: str) -> bool:
        """Whether a worker says that Celery's `rate_limit` now keeps it from such a job."""
        return any(queue in each.queues and task in each.rate_limited for each in self._workers)

    def _add_rate_limits(self, lines: list[Line]) -> None:
        """Each worker has its own, so together they are as one bucket of so many times the rate."""
        queues: dict[str, set[str]] = defaultdict(set)
        for line in lines:
            queues[line.task].add(line.queue)
        for task, its_queues in queues.items():
            if each := self._known.rate_limit_of(task):
                takers = (x for x in self._workers if task in x.tasks and x.queues & its_queues)
                count = sum(x.count for x in takers) or 1
                limit = Limit("leaky_bucket", each * count, 1, chosen_margin=0)
                self._rate_limits[task] = Limiter(RATE_LIMIT, task, limit)
        for line in lines:
            if limiter := self._rate_limits.get(line.task):
                jobs = (1.0,) * len(line.demands[0].costs) if line.demands else (1.0,)
                line.demands = [*line.demands, Load(limiter, jobs, line.copies)]

    def _rate_limit_notes(self, wanted: list[Line]) -> list[str]:
        notes = []
        for task, queue in sorted({(line.task, line.queue) for line in wanted}):
            if task in self._rate_limits:
                notes.append(f"It assumes that each worker has the app's rate_limit for {task}.")
            elif self.is_rate_limited(task, queue):
                notes.append(f"It leaves out a rate_limit for {task} that only the workers know.")
        return notes

    def _near(self, lanes: Iterable[Lane], rules: Iterable[str] = ()) -> list[Lane]:
        """Return these lanes, and all that may compete with them for a rule or for slots."""

        def needs(lane: Lane) -> set[object]:
            pools = [workers for workers in self._workers if lane.queue in workers.queues]
            return {lane.id, *dict(lane.rules), *pools}

        others = {lane.id: needs(lane) for lane in self._known.lanes}
        reached: set[object] = {*rules, *(lane.id for lane in lanes)}
        while touched := [name for name in others if others[name] & reached]:
            reached = reached.union(*map(others.pop, touched))
        return [lane for lane in self._known.lanes if lane.id not in others]

    def _keys_of(self, task: str, selection: Selection) -> list[tuple[str, str]]:
        """Return the limiters that a new job of this task would need."""
        scope = selection.scope
        return [
            (name, scope.key if scope.key is not None and self._known.is_keyed(name) else ALL)
            for name in self._known.tasks[task]
            if name in self._known.limits
        ]

    @staticmethod
    def _count(found: Survey, wanted: list[Line], selection: Selection) -> int:
        scope = selection.scope
        if scope.key is None or any(line.may_take(scope.key) for line in wanted):
            return sum(lane.held for lane in selection.lanes)
        # A key may have more lines than were read, and its counter leaves out countdowns.
        limiter = found.limiters.get((scope.name, scope.key))
        due = sum(line.jobs for line in wanted if line.due <= 0)
        later = sum(line.jobs for line in wanted) - due
        return round(max(due, found.waiting[limiter] if limiter else 0) + later)

    def _new_line(self, task: str, keys: list[tuple[str, str]], add: int, notes: list[str]) -> Line:
        costs = [self._known.cost_of(task, rule) for rule, _ in keys]
        for index, (rule, key) in enumerate(keys):
            if costs[index] is None:
                costs[index] = usual = self._surveyor.found.usage[rule].cost
                notes.append(f"It assumes that a job costs {number(usual)} under {rule}.")
            if key == ALL and self._known.is_keyed(rule):
                notes.append(f"It assumes that the jobs all have one key of {rule}.")
        queues = [q for workers in self._workers if task in workers.tasks for q in workers.queues]
        route = self._known.route_of(task)
        queue = route if route in queues else min(queues, default="")
        line = self._surveyor.line_of(task, queue, keys, [(cost or 0,) for cost in costs])
        if line.stranded:
            notes.append("It assumes that a worker will run them: none is live now.")
        if batch := self._known.batch_of(task):
            own = {rule: self._known.own_rules(rule) for rule, _ in keys}
            summed = (rule for rule in own if any(spec_of(each).has_cost for each in own[rule]))
            line.batch = Batching(batch.size, frozenset(summed))
            line.fills_until = batch.within if add % batch.size else 0
        return replace(line, jobs=add, stranded=None)


def _drain(name: str, end: Ending, lines: list[Line], found: Survey) -> dict[str, Any]:
    stopping = {each.limiter.rule for line in lines for each in line.demands} & found.paused_rules
    if all(line.paused_until for line in lines):
        stopping |= {line.paused_by for line in lines}
    return {
        "time_to_drain": end.estimate.seconds,
        "drain_rule": rule_of(end.estimate.limiter),
        "drain_reason": end.estimate.reason,
        "stopped_by": sorted(rule for rule in stopping if rule and rule != name),
    }


def _is_meant(line: Line, selection: Selection) -> bool:
    scope = selection.scope
    if scope.kind == "task" and line.task != scope.name:
        return False
    limiters = [each.limiter for each in line.demands if each.limiter.rule in scope.limits]
    if scope.key is None:
        return scope.kind == "task" or bool(limiters)
    return any(scope.key in (limiter.key, *limiter.members) for limiter in limiters)


def _add_behind(wanted: list[Line], found: Survey, add: int) -> None:
    """Share new jobs out over the lines, in proportion to their lengths."""
    usual = [line for line in wanted if not line.is_sent_back]
    lines = [line for line in usual if line.due <= 0]
    lines = [line for line in lines if not stuck_on(line)] or lines
    if not lines:
        lines = [replace(line, due=0, jobs=line.jobs * 1e-9) for line in usual]
        wanted += lines
        found.lines += lines
    total = sum(line.jobs * line.copies for line in lines)
    for line in lines:
        line.jobs += add * line.jobs / total


def _assumptions(wanted: list[Line]) -> list[str]:
    notes = []
    if {line.is_locked_out for line in wanted} == {True, False}:
        notes.append("It leaves out that some jobs wait for others of their singleton's value.")
    for limiter in (demand.limiter for line in wanted for demand in line.demands):
        if not limiter.is_enforced:
            notes.append(f"It leaves out {limiter.rule}, which is not enforced.")
        elif limiter.declared.floor is not None:
            notes.append(f"It assumes the present limit of {limiter.rule}, which adapts.")
        elif limiter.is_followed:
            notes.append(f"It assumes the present limit of {limiter.rule}, which follows a quota.")
    return notes

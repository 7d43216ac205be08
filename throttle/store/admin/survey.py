"""Reads what a forecast needs, in bounded calls: a sample of the lines, and their limiters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress
from math import ceil, inf, log2
from operator import itemgetter
from typing import Any, NamedTuple

from throttle.forecast.backlog import Batching, Choice, Limiter, Line, Load
from throttle.rules.limits import Limit
from throttle.shards.layout import Layout
from throttle.store.admin.controls import Part
from throttle.store.admin.limiters import in_pages, read_limiters, time_of, to_limiter
from throttle.store.admin.reports import Lane, Workers
from throttle.store.admin.usage import Usage, run_time_of
from throttle.store.connection.script import compact
from throttle.store.stores import by_store
from throttle.store.wire.tokens import ALL

# How many lines and jobs are looked at, over all lanes. Costs that vary take a larger sample.
LINES, LINES_WITH_COSTS, JOBS = 48, 160, 640
FEWEST = 4  # Of each, in one lane.


class Focus(NamedTuple):
    """A line of which only the first `place` jobs matter."""

    lane: str
    line: str
    place: int


@dataclass
class Survey:
    """`now` is the store's Unix time. Limiters are by rule and key token."""

    now: float = 0
    lines: list[Line] = field(default_factory=list)
    focus: list[Line] = field(default_factory=list)
    limiters: dict[tuple[str, str], Limiter] = field(default_factory=dict)
    pauses: dict[Limiter, float] = field(default_factory=dict)
    waiting: dict[Limiter, int] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)  # By rule.
    paused_rules: set[str] = field(default_factory=set)  # For all keys.
    task_pauses: dict[tuple[str, str], float] = field(default_factory=dict)  # By task and key.
    # Each task and rule of which one or the other is paused for all keys, with no end.
    halted: set[tuple[str, str]] = field(default_factory=set)
    slots: dict[frozenset[int], Limiter] = field(default_factory=dict)  # By the workers' indexes.
    is_sampled: bool = False


@dataclass(eq=False)
class _Run:
    """Neighbours in a line that are due at about one time."""

    lane: Lane
    line: dict[str, Any]
    first: int
    jobs: int
    due: float
    is_locked_out: bool
    asked: list[float] | None = None  # Its costs as a whole, if it is a batch that was sent back.
    costs: list[list[float]] = field(default_factory=list)


class Surveyor:
    """`varied` names the rules whose jobs may differ in cost, and `per_host` those of machines.

    `pool_of` gives the keys of a task's AnyOf under a rule.
    """

    def __init__(
        self,
        layout: Layout,
        limits: Mapping[str, Limit],
        varied: Collection[str],
        per_host: Collection[str],
        pool_of: Callable[[str, str], Iterable[str]],
        workers: list[Workers],
    ) -> None:
        self._layout, self._limits, self._varied, self._workers = layout, limits, varied, workers
        self._per_host, self._pool_of = per_host, pool_of
        self._run_times: dict[tuple[str, ...], float | None] = {}  # By task and rules.
        self._host_slots: dict[frozenset[int], Limiter] = {}  # As `Survey.slots`.
        self.found = Survey()

    def read(
        self,
        lanes: list[Lane],
        parts: Iterable[Part] = (),
        focus: Focus | None = None,
        also: Iterable[tuple[str, str, str]] = (),
    ) -> Survey:
        """Be sure to see the lines of `parts`, and the limiters of `also`: task, rule and key."""
        # A rule that has been evicted is declared again with the store's next repair.
        lanes = [lane for lane in lanes if all(name in self._limits for name, _ in lane.rules)]
        runs = list(self._runs(lanes, {part.lane: part for part in parts if part.rule}, focus))
        self._sample_costs([run for run in runs if not run.asked])
        needs = {(run.lane.task, *each) for run in runs for each in _keys(run)}
        needs.update(also)
        open_needs = [(task, rule) for task, rule, key in needs if key == ALL]
        chosen = {(*each, key) for each in open_needs for key in self._choices(*each)}
        self._read_limiters(needs | chosen)
        for _, rule, key in sorted(chosen):
            self.found.limiters[rule, ALL].members[key] = self.found.limiters[rule, key]
        self._make_slots({queue for workers in self._workers for queue in workers.queues})
        by_lane: dict[str, list[list[float]]] = defaultdict(list)
        for run in runs:
            by_lane[run.lane.id] += run.costs
        for run in runs:
            line = self._line(run, run.costs or by_lane[run.lane.id])
            self.found.lines.append(line)
            if focus and (run.lane.id, run.line["name"]) == focus[:2] and run.first < focus.place:
                self.found.focus.append(line)
        self._fit_to_counts(runs)
        return self.found

    def _ask(self, call: str, lanes: list[Lane], items: list[Any]) -> list[tuple[Any, float]]:
        stores = [self._layout.stores[lane.partition] for lane in lanes]
        return by_store(stores, items, lambda store, some: in_pages(store, call, some))

    def _varies(self, lane: Lane) -> bool:
        return any(name in self._varied for name, _ in lane.rules)

    def _runs(
        self, lanes: list[Lane], parts: Mapping[str, Part], focus: Focus | None
    ) -> Iterator[_Run]:
        items = [
            parts.get(lane.id, Part(lane.id)).encode()
            | compact(
                most=max(FEWEST, (LINES_WITH_COSTS if self._varies(lane) else LINES) // len(lanes)),
                focus=focus._asdict() if focus and focus.lane == lane.id else None,
            )
            for lane in lanes
        ]
        for lane, (found, _) in zip(lanes, self._ask("survey", lanes, items), strict=True):
            lines = list(found["lines"])
            sampled = sum(line["length"] for line in lines if line["sampled"])
            rest = found["held"] - sum(line["length"] for line in lines if not line["sampled"])
            self.found.is_sampled |= bool(sampled)
            for line in lines:
                line["batch"] = found.get("batch")
                line["copies"] = max(1.0, rest / sampled) if line["sampled"] else 1
                for first, jobs, due, *others in line["runs"]:
                    yield _Run(lane, line, first, jobs, due / 1e6, *others)

    def _sample_costs(self, runs: list[_Run]) -> None:
        """Count from the back, in steps of a power of 2, so that the sample lasts as jobs start."""
        uneven = self._read_fixed_costs([run for run in runs if not self._varies(run.lane)])
        varied = [run for run in runs if self._varies(run.lane) or run.lane.id in uneven]
        total = sum(run.jobs * run.line["copies"] for run in varied)
        picks = []
        for run in varied:
            run.costs.clear()
            wanted = max(1.0, JOBS * run.jobs * run.line["copies"] / total)
            step = 2 ** max(0, ceil(log2(run.jobs / wanted)))
            picks += [(run, index) for index in range(run.jobs - 1, -1, -step)]
        self._read_costs(picks)

    def _read_fixed_costs(self, runs: list[_Run]) -> set[str]:
        """Return the lanes whose first and last jobs differ, as when `spend` has sent one back."""
        firsts = {run.lane.id: run for run in reversed(runs)}
        lasts = {run.lane.id: run for run in runs}
        fronts = [(run, 0) for run in firsts.values()]
        self._read_costs(fronts + [(run, run.jobs - 1) for run in lasts.values()])
        return {x for x in firsts if firsts[x].costs[:1] != lasts[x].costs[-1:]}

    def _read_costs(self, picks: list[tuple[_Run, int]]) -> None:
        items = [(run.lane.id, run.line["name"], run.first + index) for run, index in picks]
        answers = self._ask("costs", [run.lane for run, _ in picks], items)
        for (run, _), (costs, _) in zip(picks, answers, strict=True):
            if costs:
                run.costs.append(costs)

    def _read_limiters(self, needs: set[tuple[str, str, str]]) -> None:
        tasks: dict[tuple[str, str], list[str]] = defaultdict(list)
        for task, rule, key in sorted(needs):
            tasks[rule, key].append(task)
        found, counters = self.found, defaultdict[str, Counter[str]](Counter)
        latest_runs = defaultdict[str, str](str)
        answers = by_store(
            [self._layout.of_limiter(*pair) for pair in tasks],
            [(*pair, tasks[pair]) for pair in tasks],
            lambda store, some: read_limiters(store, some, True),
        )
        for (rule, _), (each, now) in zip(tasks, answers, strict=True):
            found.now = now
            if "counters" in each:
                counters[rule].update(dict(each["counters"]))
                latest_runs[rule] = max(latest_runs[rule], each.get("latest_runs") or "", key=len)
        found.usage |= {rule: Usage.read(x, latest_runs[rule]) for rule, x in counters.items()}
        for (rule, key), (each, _) in zip(tasks, answers, strict=True):
            limiter = to_limiter(rule, key, self._limits[rule], each)
            limiter.settled = found.usage[rule].settled
            found.limiters[rule, key], found.waiting[limiter] = limiter, each.get("waiting", 0)
            found.pauses[limiter] = max(map(time_of, each["paused"]))
            if time_of(each["paused"][0]) or "paused_by_schedule" in each:
                found.paused_rules.add(rule)
            if limiter.warm_since is not None and 0 < found.pauses[limiter] < inf:
                limiter.warm_since = found.pauses[limiter]
            for task, ends in zip(tasks[rule, key], each["tasks_paused"], strict=True):
                found.task_pauses[task, key] = max(map(time_of, ends))
                if inf in (time_of(ends[0]), time_of(each["paused"][0])):
                    found.halted.add((task, rule))

    def _make_slots(self, queues: Iterable[str]) -> None:
        """A queue's jobs need the slots of its workers, which may serve other queues too."""
        pools = {self._pool(queue) for queue in queues}
        pools |= {frozenset().union(*(other for other in pools if other & pool)) for pool in pools}
        for pool in pools:
            counts = [self._workers[index].slots for index in pool]
            if pool and all(counts):
                limiter = Limiter(None, ALL, Limit("concurrency", sum(counts)))
                limiter.level = min(sum(counts), sum(self._workers[index].busy for index in pool))
                self.found.slots[pool] = limiter

    def _pool(self, queue: str) -> frozenset[int]:
        return frozenset(i for i, workers in enumerate(self._workers) if queue in workers.queues)

    def _line(self, run: _Run, costs: list[list[float]]) -> Line:
        lane, found = run.lane, run.line
        keys = _keys(run)
        if run.asked:
            costs = [[cost / run.jobs for cost in run.asked]]
        samples = list(zip(*costs, strict=True)) or [
            (self.found.usage[rule].cost,) for rule, _ in keys
        ]
        line = self.line_of(lane.task, lane.queue, keys, samples, found["copies"])
        line.jobs, line.due, line.priority = run.jobs, run.due, lane.priority
        line.is_locked_out = run.is_locked_out
        line.weight, line.fills_until = found.get("weight", 1), found.get("fills_in", 0) / 1e6
        if run.asked:
            line.batch = Batching(run.jobs, frozenset(rule for rule, _ in keys))
            line.is_sent_back = True
        elif batch := found["batch"]:
            summed = compress((name for name, _ in lane.rules), batch["summed"])
            line.batch = Batching(batch["size"], frozenset(summed))
        if not (lane.is_fair and found["sampled"]):
            line.group = lane.id, found["name"].partition("|")[0]
        return line

    def line_of(
        self,
        task: str,
        queue: str,
        keys: list[tuple[str, str]],
        costs: list[tuple[float, ...]],
        copies: float = 1,
    ) -> Line:
        """Return an empty line under these limiters, which must have been read."""
        found, demands = self.found, dict[tuple[str, str], Load]()
        for key, sample in zip(keys, costs, strict=True):
            before = demands[key].costs if key in demands else ()  # A rule may stand there twice.
            sample = tuple(map(sum, zip(sample, before, strict=True))) if before else sample
            demands[key] = Load(found.limiters[key], sample, copies)
        line = Line(task, queue, 0, list(demands.values()), copies)
        rules = [rule for rule, _ in keys]
        if (task, *rules) not in self._run_times:
            self._run_times[(task, *rules)] = run_time_of(task, map(found.usage.__getitem__, rules))
        line.run_time = self._run_times[(task, *rules)]
        self._add_pauses(line, keys)
        self._add_choices(line, [rule for rule, key in keys if key == ALL])
        pool = self._pool(queue)
        if not pool:
            line.stranded = "no worker"
        elif not any(task in self._workers[index].tasks for index in pool):
            line.stranded = "removed task"
        jobs = (1.0,) * len(costs[0]) if costs else (1.0,)
        slots = [limiter for some, limiter in found.slots.items() if pool <= some]
        if pool in found.slots and any(None in choice.rules for choice in line.choices):
            slots.append(self._slots_by_host(pool))
        line.demands += [Load(limiter, jobs, copies) for limiter in slots]
        return line

    def _pause(self, task: str, rule: str, key: str) -> tuple[float, str | None]:
        """Return until when a task's jobs are paused under a key, and by which rule if by one."""
        own, by_task = self.found.pauses[self.found.limiters[rule, key]], self.found.task_pauses
        return (own, rule) if own >= by_task[task, key] else (by_task[task, key], None)

    def _add_pauses(self, line: Line, keys: list[tuple[str, str]]) -> None:
        for rule, key in keys:
            until, by = self._pause(line.task, rule, key)
            if until > line.paused_until:
                line.paused_until, line.paused_by = until, by
                line.paused_key = self.found.limiters[rule, key] if until == inf else None
        if any((line.task, rule) in self.found.halted for rule, _ in keys):
            line.paused_key = None

    def _choices(self, task: str, rule: str, queue: str | None = None) -> set[str]:
        """Return the keys of which a job gets one as it starts, if a rule has such."""
        if rule not in self._per_host:
            return set(self._pool_of(task, rule))
        takers = (x for x in self._workers if task in x.tasks and queue in (None, *x.queues))
        return {host for workers in takers for host in workers.hosts}

    def _add_choices(self, line: Line, rules: list[str]) -> None:
        rules_by_keys: dict[frozenset[str], list[str]] = defaultdict(list)
        for rule in rules:
            if keys := self._choices(line.task, rule, line.queue):
                rules_by_keys[frozenset(keys)].append(rule)
        for some_keys, own in rules_by_keys.items():
            pauses = {
                key: max((self._pause(line.task, rule, key) for rule in own), key=itemgetter(0))
                for key in sorted(some_keys)
            }
            slots = [None] if all(rule in self._per_host for rule in own) else []
            ends = {key: until for key, (until, _) in pauses.items()}
            line.choices.append(Choice(frozenset([*own, *slots]), ends))
            until, by = min(pauses.values(), key=itemgetter(0))
            if until > line.paused_until:
                line.paused_until, line.paused_by = until, by

    def _slots_by_host(self, pool: frozenset[int]) -> Limiter:
        """A machine that may start no job cannot lend its slots to the others."""
        if pool not in self._host_slots:
            counts: dict[str, float] = defaultdict(float)
            for workers in map(self._workers.__getitem__, pool):
                for host in workers.hosts:
                    counts[host] += workers.slots / len(workers.hosts)
            members = {x: Limiter(None, x, Limit("concurrency", n)) for x, n in counts.items()}
            self._host_slots[pool] = replace(self.found.slots[pool], members=members)
        return self._host_slots[pool]

    def _fit_to_counts(self, runs: list[_Run]) -> None:
        """A key may have lines that are not in the sample, and a copy has a key of its own."""
        if not self.found.is_sampled:
            return
        seen: dict[Limiter, float] = defaultdict(float)
        for line in self.found.lines:
            for demand in line.demands:
                seen[demand.limiter] += line.jobs * line.copies * (line.due <= 0)
        for run, line in zip(runs, self.found.lines, strict=True):
            for index, (limiter, costs, lines) in enumerate(line.demands):
                if limiter.key != ALL and not run.line.get("is_cut"):
                    share = self.found.waiting[limiter] / seen[limiter] if seen[limiter] else 0
                    line.demands[index] = Load(limiter, costs, max(1.0, lines * share))


def _keys(run: _Run) -> list[tuple[str, str]]:
    return [(name, key) for (name, _), key in zip(run.lane.rules, run.line["keys"], strict=True)]

"""The store alone: jobs through hold, claim and release 32 at a time, from one client."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.backlog import BATCH, Backlog, unbound
from benchmarks.bench import Bench, Cost, Meter, cpu_figures, rates
from benchmarks.deciders import decide_often, from_limits
from benchmarks.figures import CLIENT_CPU, OURS, Figure, Measure, ratios

PASSING = f"{OURS}, straight through"
WAITING = f"{OURS}, waiting between calls"
SPEED = Measure("jobs or decisions/s", "more")
TIMES_LIMITS = Measure("speed ÷ the fastest of limits")


def cycle(backlog: Backlog, calls: int, should_wait: bool) -> Cost:
    batches = [backlog.new_jobs(BATCH) for _ in range(calls)]
    meter = Meter(backlog.server)
    answers = [backlog.claim(BATCH, batch) for batch in batches]
    backlog.poll([], 0)
    cost = meter.cost(calls * BATCH)
    for batch, answer in zip(batches, answers, strict=True):
        passed = {job.task_id for job in batch} & {job.task_id for job in answer.claims}
        if len(passed) != (0 if should_wait else BATCH):
            raise RuntimeError(f"{len(passed)} jobs started in the call that held them.")
    return cost


def run(bench: Bench) -> Iterator[Figure]:
    calls, decisions = bench.size((100, 2000), (4, 100))
    empty, stocked = (Backlog(bench, unbound(), users=1000) for _ in range(2))
    stocked.fill(bench.size(1000, 100))
    server = bench.redis()
    theirs = {
        name: partial(decide_often, server, decide, decisions)
        for name, decide in from_limits(server, rules=1)
    }
    ours = {
        PASSING: partial(cycle, empty, calls, should_wait=False),
        WAITING: partial(cycle, stocked, calls, should_wait=True),
    }
    costs = bench.interleave(ours | theirs)
    fastest = max((rates(costs[name]) for name in theirs), key=median)
    for name, own in costs.items():
        yield SPEED.of(name, rates(own))
        if name in ours:
            yield TIMES_LIMITS.of(name, ratios(rates(own), fastest))
        yield from cpu_figures(name, own, CLIENT_CPU)

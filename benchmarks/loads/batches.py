"""20,000 jobs that each write a row to PostgreSQL, under `20/s` with `Batch(500)`, on one worker.

Our jobs are already held, and the others' are in the broker. Plain Celery makes an insert for each
job, and celery-batches one for 500, neither with any limit. The time ends with the last insert, and
no result is stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from benchmarks.bench import Bench, Cost, Meter, cpu_figures, rates
from benchmarks.contenders import PLAIN, Setup
from benchmarks.envelopes import push
from benchmarks.figures import OURS, RATE, TIMES_PLAIN, WORKER_CPU, Figure, Measure, ratios
from benchmarks.meters import slow_calls
from benchmarks.record import Start, most_within
from benchmarks.site import Site
from benchmarks.writers import BATCHES, SCHEMA
from harness.postgres import connect, postgres
from harness.processes import wait_for

PER_SECOND = 20
STATEMENTS = Measure("statements")
PEAK = Measure("most statements in any second")
TO_DRAIN = Measure("s to drain", "less")
LONGEST = Measure("longest script call, ms")
TIMES = "SELECT extract(epoch FROM written)::float FROM rows GROUP BY backend, written ORDER BY 1"


class Drain(NamedTuple):
    cost: Cost
    statements: list[Start]
    longest_call: float


def drain(site: Site, database: Any, count: int, is_held: bool) -> Drain:
    def written(column: str = "*") -> int:
        return int(database.execute(f"SELECT count({column}) FROM rows").fetchone()[0])

    database.execute("TRUNCATE rows")
    messages = [] if is_held else site.prepare("job", count)
    for _ in range(4 * is_held):  # Each part has its own deadline.
        site.hold(count // 4)
    with slow_calls(site.server, 100) as calls:
        meter = Meter(site.server, site.cpu)
        if is_held:
            site.throttler.resume("job")
        else:
            push(site.server, messages)
        wait_for(lambda: written() >= count, f"{count} rows", 300, pause=0.25)
        statements = [Start(time, 0) for (time,) in database.execute(TIMES)]
        cost = meter.cost(count, statements[-1].time)
    if not written() == written("DISTINCT number") == count:
        raise RuntimeError("A row was written twice.")
    return Drain(cost, statements, max(calls, default=0))


def run(bench: Bench) -> Iterator[Figure]:
    count, url = bench.size(20_000, 500), bench.enter_context(postgres())
    database = bench.enter_context(connect(url))
    database.execute(SCHEMA)
    sites = {
        name: Site(bench, Setup(name, PER_SECOND, database=url)) for name in (OURS, PLAIN, BATCHES)
    }
    trials = {name: partial(drain, x, database, count, name == OURS) for name, x in sites.items()}
    found = bench.interleave(trials, rounds=3, warm_up=0)
    speeds = {name: rates([each.cost for each in drains]) for name, drains in found.items()}
    for name, drains in found.items():
        peaks = [most_within(each.statements, 1) for each in drains]
        yield STATEMENTS.of(name, [len(each.statements) for each in drains])
        yield PEAK.of(name, peaks, at_most=PER_SECOND if name == OURS else None)
        yield TO_DRAIN.of(name, [count / speed for speed in speeds[name]])
        yield RATE.of(name, speeds[name])
        if name != PLAIN:
            times = ratios(speeds[name], speeds[PLAIN])
            yield TIMES_PLAIN.of(name, times, at_least=3 if name == OURS else None)
        yield from cpu_figures(name, [each.cost for each in drains], WORKER_CPU)
    yield LONGEST.of(OURS, [each.longest_call for each in found[OURS]], at_most=20)

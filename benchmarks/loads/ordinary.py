"""Ordinary no-op tasks on a worker that also has a throttled task."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, cpu_figures, rates
from benchmarks.contenders import PLAIN, Setup
from benchmarks.figures import OURS, RATE, TIMES_PLAIN, WORKER_CPU, Figure, Measure, ratios
from benchmarks.site import Site

TIMES_CPU = Measure("all CPU ÷ plain Celery's")


def run(bench: Bench) -> Iterator[Figure]:
    count = bench.size(2000, 100)
    sites = {name: Site(bench, Setup(name, 100)) for name in (OURS, PLAIN)}
    for site in sites.values():
        site.drain("job", 1)
    costs = bench.interleave(
        {name: partial(site.drain, "ordinary", count) for name, site in sites.items()},
        rounds=9,  # A difference of 3% is small beside the noise.
    )
    ours, plain = rates(costs[OURS]), rates(costs[PLAIN])
    cpu = {name: [cost.cpu + cost.redis_cpu for cost in own] for name, own in costs.items()}
    yield RATE.of(OURS, ours, at_least=min(plain))  # Within plain Celery's own spread.
    yield RATE.of(PLAIN, plain)
    yield TIMES_PLAIN.of(OURS, ratios(ours, plain))
    yield TIMES_CPU.of(OURS, ratios(cpu[OURS], cpu[PLAIN]), at_most=1.03)
    for name, own in costs.items():
        yield from cpu_figures(name, own, WORKER_CPU)

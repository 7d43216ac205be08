"""No-op jobs that are already held, against plain Celery draining its queue, on one worker."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, Cost, Meter, cpu_figures, rates
from benchmarks.contenders import PLAIN, Setup
from benchmarks.figures import OURS, RATE, TIMES_PLAIN, WORKER_CPU, Figure, ratios
from benchmarks.site import Site


def drain_held(site: Site, count: int) -> Cost:
    site.hold(count)
    expected, meter = site.count() + count, Meter(site.server, site.cpu)
    site.throttler.resume("job")
    return meter.cost(count, site.wait_starts(expected)[-1].time)


def run(bench: Bench) -> Iterator[Figure]:
    count = bench.size(1500, 100)
    costs = bench.interleave(
        {
            OURS: partial(drain_held, Site(bench, Setup(OURS)), count),
            PLAIN: partial(Site(bench, Setup(PLAIN)).drain, "job", count),
        },
        rounds=3,
    )
    for name, own in costs.items():
        yield RATE.of(name, rates(own))
        if name != PLAIN:
            times = ratios(rates(own), rates(costs[PLAIN]))
            yield TIMES_PLAIN.of(name, times, at_least=1.8)
        yield from cpu_figures(name, own, WORKER_CPU)

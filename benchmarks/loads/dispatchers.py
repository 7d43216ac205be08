"""20 workers on one 100/s rule: how often they call the store.

Every script call counts as a claim, heartbeats and releases too.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import MEAN_RATE, OURS, Figure, Measure
from benchmarks.meters import scripts
from benchmarks.site import Site

CALLS = Measure("script calls/start")


def run(bench: Bench) -> Iterator[Figure]:
    workers, count, spells = bench.size((20, 3000, 5), (2, 1000, 2))
    site = Site(bench, Setup(OURS, 100, workers, processes=1))
    site.burst("job", count)
    site.wait_taken_in(count)
    calls, rates = [], []
    for _ in range(spells):
        before, started, began = scripts(site.server), site.count(), time.monotonic()
        time.sleep(1)
        starts = site.count() - started
        calls.append(scripts(site.server).since(before).calls / starts)
        rates.append(starts / (time.monotonic() - began))
    if site.count() >= count:
        raise RuntimeError("The backlog ran out before the measurement ended.")
    yield CALLS.of(OURS, calls, at_most=3)
    yield MEAN_RATE.of(OURS, rates)

"""20 workers on one 100/s rule: how often they call the store.

Every script call counts, heartbeats and releases too.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import MEAN_RATE, OURS, Figure, Measure
from benchmarks.meters import scripts
from benchmarks.site import Site

CALLS = Measure("script calls/start")


def spell(site: Site, seconds: float) -> tuple[float, float]:
    with site.resumed(settle=seconds / 3):
        before, started, began = scripts(site.server), site.count(), time.monotonic()
        time.sleep(seconds)
        starts, calls = site.count() - started, scripts(site.server).since(before).calls
        return calls / starts, starts / (time.monotonic() - began)


def run(bench: Bench) -> Iterator[Figure]:
    workers, count, seconds = bench.size((20, 1200, 1.5), (2, 400, 0.3))
    site = Site(bench, Setup(OURS, 100, workers, processes=1))
    site.hold(count)
    found = bench.interleave({OURS: partial(spell, site, seconds)}, 3)[OURS]
    yield CALLS.of(OURS, [calls for calls, _ in found], at_most=1.3)
    yield MEAN_RATE.of(OURS, [rate for _, rate in found])

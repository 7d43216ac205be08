"""What waiting for a replica costs, with the replica on the same machine.

The limit never binds. A replica that is further away adds its round trip to each call.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.bench import Bench, rates
from benchmarks.contenders import Setup
from benchmarks.figures import OURS, RATE, TO_START, Figure, Measure, ratios
from benchmarks.site import Site
from harness.redis_groups import sentinel

WITH, WITHOUT = f"{OURS}, by default", f"{OURS}, throttle_replicas = 0"
TIMES_WITHOUT = Measure("speed ÷ that without the wait")


def run(bench: Bench) -> Iterator[Figure]:
    count, sites = bench.size(2000, 100), {}
    for name, replicas in ((WITH, None), (WITHOUT, 0)):
        master = bench.enter_context(sentinel(bench.folder())).master
        sites[name] = Site(bench, Setup(OURS, store=master.url, replicas=replicas))
    found = bench.interleave({x: partial(site.drain, "job", count) for x, site in sites.items()}, 3)
    for name, site in sites.items():
        yield RATE.of(name, rates(found[name]))
        yield TO_START.of(name, median(site.delays("job", bench.size(100, 3), 0.03)))
    yield TIMES_WITHOUT.of(WITH, ratios(rates(found[WITH]), rates(found[WITHOUT])))

"""200/s on one worker of 32 processes, when the store is 2, 10 and 40 ms away.

A proxy adds that to each round trip. The default margin leaves at most 98% of the limit to use.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks import record
from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import OURS, Figure, Measure
from benchmarks.site import Site

LIMIT = 200
SHARE = Measure("% of the limit used")
PEAK = Measure("most in any second of any round")


def spell(site: Site, seconds: float) -> tuple[float, int]:
    """The share is taken once the pace has settled, and the peak from the very first start."""
    resumed = time.time()
    with site.resumed(settle=seconds / 3):
        began = time.time()
        time.sleep(seconds)
        ended = time.time()
    time.sleep(0.3)  # For starts that were granted before the pause.
    starts = [start for start in site.starts() if start.time >= resumed]
    settled = sum(began <= start.time < ended for start in starts)
    return 100 * settled / (ended - began) / LIMIT, record.most_within(starts, 1)


def measure(bench: Bench, site: Site, delay: float) -> Iterator[Figure]:
    count, seconds = bench.size((2400, 1.5), (600, 0.2))
    assert site.proxy
    site.proxy.delay = 0
    site.hold(count - sum(queue.held for queue in site.throttler.queues()))
    site.proxy.delay = delay
    found = bench.interleave({OURS: partial(spell, site, seconds)}, 3)[OURS]
    yield SHARE.of(OURS, [share for share, _ in found], at_least=95)
    yield PEAK.of(OURS, max(peak for _, peak in found), at_most=LIMIT)


def run(bench: Bench) -> Iterator[Figure]:
    site = Site(bench, Setup(OURS, per_second=LIMIT, processes=bench.size(32, 4), is_far=True))
    for ms in bench.size((2, 10, 40), (10,)):
        yield from (replace(each, case=f"{ms} ms") for each in measure(bench, site, ms / 1000))

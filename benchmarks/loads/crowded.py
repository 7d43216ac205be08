"""20/s on a worker of 2 processes that ordinary 20 ms tasks keep full."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import record
from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import IN_100_MS, IN_A_SECOND, LONGEST_GAP, MEAN_RATE, OURS, Figure, Measure
from benchmarks.site import Site

ORDINARY = Measure("ordinary tasks/s")
CAPACITY = 100  # Ordinary tasks a second, were there nothing else.


def run(bench: Bench) -> Iterator[Figure]:
    count = bench.size(160, 60)
    site = Site(bench, Setup(OURS, 20))
    site.burst("job", count)
    site.wait_taken_in(count)  # Else they would stand in the broker, behind or before all others.
    site.burst("ordinary", CAPACITY * 60, 0.02)  # More than it can do before the wait times out.
    full_from = site.wait_starts(1, "ordinary")[0].time
    starts = [start for start in site.wait_starts(count) if start.time > full_from]
    others = [start for start in site.starts("ordinary") if start.time < starts[-1].time]
    yield MEAN_RATE.of(OURS, record.mean_rate(starts), at_least=18)
    yield IN_A_SECOND.of(OURS, record.most_within(starts, 1), at_most=21)
    yield IN_100_MS.of(OURS, record.most_within(starts, 0.1), at_most=3)
    yield LONGEST_GAP.of(OURS, record.longest_gap(starts) * 1000)
    yield ORDINARY.of(OURS, len(others) / (starts[-1].time - full_from), at_least=CAPACITY / 2)

"""50/s, and every slot is busy for 4 s in mid-backlog: no burst may follow.

One worker has all 6 processes, since the broker would not spread 6 long tasks evenly over several.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import record
from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import IN_100_MS, IN_A_SECOND, LONGEST_GAP, OURS, Figure
from benchmarks.site import Site

SLOTS = 6


def run(bench: Bench) -> Iterator[Figure]:
    count, busy = bench.size((250, 4), (150, 2))
    site = Site(bench, Setup(OURS, 50, processes=SLOTS))
    site.burst("job", count)
    site.wait_starts(count // 3)
    site.burst("ordinary", SLOTS, busy)
    starts = site.wait_starts(count)
    if (gap := record.longest_gap(starts)) < busy / 2:
        raise RuntimeError(f"The pool was never full: the longest gap was {gap:.2f} s.")
    yield IN_A_SECOND.of(OURS, record.most_within(starts, 1), at_most=51)
    yield IN_100_MS.of(OURS, record.most_within(starts, 0.1), at_most=7)
    yield LONGEST_GAP.of(OURS, gap * 1000)

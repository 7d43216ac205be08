"""Ordinary tasks sent while 2,000 jobs are held at 10/s."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import OURS, TO_START, Figure
from benchmarks.site import Site


def run(bench: Bench) -> Iterator[Figure]:
    held, count = bench.size((2000, 100), (200, 10))
    site = Site(bench, Setup(OURS, 10))
    site.burst("job", held)
    site.wait_taken_in(held)
    yield TO_START.of(OURS, site.delays("ordinary", count, pause=0.023), at_most=20)

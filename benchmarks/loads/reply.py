"""A reply behind 3,000 broadcast jobs, under a shared 30/s and 1/s for each chat, on 3 workers."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.contenders import OUR_CHATS, Setup
from benchmarks.figures import OURS, TO_START, Figure, Measure
from benchmarks.site import Site

SLOWEST = Measure("slowest reply, ms")


def run(bench: Bench) -> Iterator[Figure]:
    held, workers, count = bench.size((3000, 3, 20), (300, 1, 3))
    site = Site(bench, Setup(OUR_CHATS, 30, workers))
    site.burst("job", held)
    site.wait_taken_in(held)
    waits = site.delays("reply", count, pause=0.15, recorded_as="job")
    yield TO_START.of(OURS, waits)
    yield SLOWEST.of(OURS, max(waits), at_most=500)

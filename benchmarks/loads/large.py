"""One job with a 40 MB argument, while ordinary tasks come every 20 ms: how long they stop."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import record
from benchmarks.bench import Bench
from benchmarks.contenders import PLAIN, Setup
from benchmarks.figures import LONGEST_GAP, OURS, Figure, Measure, ratios
from benchmarks.site import Site

TIMES_GAP = Measure("gap ÷ plain Celery's")


def longest_gap(site: Site, size: int) -> float:
    jobs, before = site.count(), site.count("ordinary")
    sent = 0

    def send_and_wait() -> None:
        site.app.send_task("job", ("x" * size, 0))
        site.wait_starts(jobs + 1)
        time.sleep(0.5)  # Until its end has been reported.

    with ThreadPoolExecutor(1) as sender:
        large = sender.submit(send_and_wait)
        while not large.done():
            site.burst("ordinary", 1)
            sent += 1
            time.sleep(0.02)
        large.result()
    site.wait_starts(before + sent, "ordinary")
    return record.longest_gap(site.starts("ordinary", before)) * 1000


def run(bench: Bench) -> Iterator[Figure]:
    size = bench.size(40_000_000, 1_000_000)
    gaps = bench.interleave(
        {name: partial(longest_gap, Site(bench, Setup(name)), size) for name in (OURS, PLAIN)}
    )
    for name, own in gaps.items():
        yield LONGEST_GAP.of(name, own)
    yield TIMES_GAP.of(OURS, ratios(gaps[OURS], gaps[PLAIN]), at_most=1.25)

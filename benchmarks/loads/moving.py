"""The pause while `migrate` moves a rule from the main store into `Shard(ways=24)`, on one Redis.

It is the time that `migrate` takes, beside an old and a new worker. Each key has spent a permit.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import OUR_KEYS, Setup
from benchmarks.figures import OURS, Figure, Measure
from benchmarks.site import Site
from harness.processes import wait_for

PAUSE = Measure("seconds of pause")


def run(bench: Bench) -> Iterator[Figure]:
    for keys, jobs in bench.size([(10, 0), (10_000, 0), (10, 20_000)], [(10, 100)]):
        with bench.part() as part:
            setup = Setup(OUR_KEYS)
            site = Site(part, setup)
            site.wait_settled(0)
            site.throttler.override("job", "1/h")
            site.drain("job", keys)
            site.hold(jobs)
            site.start_worker(part, replace(setup, ways=24), "new@bench")
            wait_for(partial(site.throttler.migrate, dry_run=True), "the new worker to join")
            began = time.monotonic()
            site.throttler.migrate()
            seconds = time.monotonic() - began
            if site.throttler.status("job")[0].held != jobs:
                raise RuntimeError("The move has lost jobs.")
            yield PAUSE.of(f"{OURS}, {keys:,} keys and {jobs:,} held jobs", seconds)

"""Jobs that make many calls through `RequestsAdapter`, with a checkpoint after each.

First, jobs of 10 calls on 3 workers and a web process of 2 threads share `100/s`, against an nginx
that allows 100r/s with `burst=5 nodelay`. Then 8 endless syncs at `5/s` each share 2 slots with
ordinary tasks, until a warm shutdown.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks import record
from benchmarks.bench import Bench
from benchmarks.contenders import Setup
from benchmarks.figures import Figure, Measure
from benchmarks.nginx import REFUSED, Nginx
from benchmarks.paging import PAGING, fetcher, shared_rule
from benchmarks.record import Start
from benchmarks.site import Site
from harness.processes import wait_for

LIMIT, SYNCS = 100, 8
USED = Measure("% of the limit used")
WEB_SHARE = Measure("% of calls from the web process")
FEWEST_PAGES = Measure("pages of the slowest sync")
ORDINARY_WAIT = Measure("longest wait of an ordinary task, s")
GONE_BACK = Measure("from SIGTERM until all have gone back, s")
SHUTDOWN = Measure("from SIGTERM to its exit, s")


def shared(bench: Bench) -> Iterator[Figure]:
    seconds, workers = bench.size((20, 3), (1, 1))
    port = Nginx(bench, [LIMIT], 5).port
    site = Site(bench, Setup(PAGING, LIMIT, workers, downstream=port))
    site.burst("job", seconds * LIMIT // 5, 10)
    site.wait_starts(1)
    began = time.time()

    def serve(_: int) -> list[Start]:
        fetch = fetcher(site.app, shared_rule(LIMIT), port)
        calls = [fetch(-1)]
        while time.time() < began + seconds:
            calls.append(fetch(-1))
        return calls

    with ThreadPoolExecutor() as threads:
        web = [call for calls in threads.map(serve, range(2)) for call in calls]
    calls = sorted(each for each in (*web, *site.starts()) if each.time <= max(web).time)
    yield REFUSED.of(PAGING, 100 * sum(x.status != 200 for x in calls) / len(calls), at_most=0)
    yield USED.of(PAGING, 100 * record.mean_rate(calls) / LIMIT, at_least=95)
    yield WEB_SHARE.of(PAGING, 100 * len(web) / len(calls))


def syncs(bench: Bench) -> Iterator[Figure]:
    site = Site(bench, Setup(PAGING, downstream=Nginx(bench, [1000], 100).port))
    site.burst("sync", SYNCS, 10**9)
    site.wait_starts(1)
    waits = site.delays("ordinary", bench.size(25, 2), 0.77)
    pages = Counter(each.number for each in site.starts())
    yield FEWEST_PAGES.of(PAGING, min(pages[number] for number in range(SYNCS)), at_least=1)
    yield ORDINARY_WAIT.of(PAGING, max(waits) / 1000, at_most=2)
    began = time.monotonic()
    site.workers[0].popen.terminate()
    wait_for(lambda: site.throttler.status("sync")[0].held == SYNCS, "all syncs to be held")
    yield GONE_BACK.of(PAGING, time.monotonic() - began)
    site.workers[0].popen.wait(60)
    yield SHUTDOWN.of(PAGING, time.monotonic() - began, at_most=2)


def run(bench: Bench) -> Iterator[Figure]:
    for case, measure in (("One limit", shared), ("8 syncs", syncs)):
        with bench.part() as part:
            yield from (replace(figure, case=case) for figure in measure(part))

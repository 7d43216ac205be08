"""No-op jobs under a limit that never binds, on one worker of 2 processes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench, cpu_figures, rates
from benchmarks.contenders import HEIMDALL, OUR_TOKENS, PLAIN, RATE_LIMIT, RETRY, Setup
from benchmarks.figures import OURS, RATE, TIMES_PLAIN, WORKER_CPU, Figure, ratios
from benchmarks.site import Site


def run(bench: Bench) -> Iterator[Figure]:
    # Where nothing is refused, `limits` with a sleep runs the same code as with a retry.
    names = (OURS, PLAIN, OUR_TOKENS, RATE_LIMIT, RETRY, HEIMDALL)
    count = bench.size(1000, 100)
    costs = bench.interleave(
        {name: partial(Site(bench, Setup(name)).drain, "job", count) for name in names}
    )
    for name, own in costs.items():
        yield RATE.of(name, rates(own))
        if name != PLAIN:
            target = 0.95 if name.startswith(OURS) else None
            yield TIMES_PLAIN.of(name, ratios(rates(own), rates(costs[PLAIN])), at_least=target)
        yield from cpu_figures(name, own, WORKER_CPU)

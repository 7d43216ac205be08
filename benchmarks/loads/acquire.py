"""`acquire` with one rule and with three, against the libraries that only decide."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import median

from celery import Celery

from benchmarks.bench import Bench, cpu_figures, rates
from benchmarks.contenders import UNBOUND
from benchmarks.deciders import PERIODS, decide_often, from_limits, from_throttled_py
from benchmarks.figures import CLIENT_CPU, OURS, Figure, Measure, ratios
from throttle import Throttler, TokenBucket

SPEED = Measure("decisions/s", "more")
TIMES_FASTEST = Measure("speed ÷ the fastest alternative's")


def compare(bench: Bench, rules: int, target: float) -> Iterator[Figure]:
    server = bench.redis()
    throttler = Throttler(Celery("bench", broker=server.url))
    buckets = [
        TokenBucket(f"{UNBOUND}/{period}s", burst=UNBOUND, name=f"rule{period}")
        for period in PERIODS[:rules]
    ]

    def acquire() -> bool:
        with throttler.acquire(*buckets):
            return True

    theirs = dict([*from_limits(server, rules), *from_throttled_py(server, rules)])
    count = bench.size(1200, 60) // rules
    costs = bench.interleave(
        {
            name: partial(decide_often, server, decide, count)
            for name, decide in {OURS: acquire, **theirs}.items()
        }
    )
    fastest = max((rates(costs[name]) for name in theirs), key=median)
    for name, own in costs.items():
        yield SPEED.of(name, rates(own))
        if name == OURS:
            yield TIMES_FASTEST.of(name, ratios(rates(own), fastest), at_least=target)
        yield from cpu_figures(name, own, CLIENT_CPU)


def run(bench: Bench) -> Iterator[Figure]:
    for case, rules, target in (("One rule", 1, 0.9), ("Three rules", 3, 2)):
        yield from (replace(figure, case=case) for figure in compare(bench, rules, target))

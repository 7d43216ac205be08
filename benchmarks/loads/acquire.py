"""`acquire` with one rule and with three, against the libraries that only decide."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median

from celery import Celery

from benchmarks.bench import Bench, Cost, cpu_figures, rates
from benchmarks.contenders import UNBOUND
from benchmarks.deciders import PERIODS, Decide, decide_often, from_limits, from_throttled_py
from benchmarks.figures import CLIENT_CPU, OURS, Figure, Measure, ratios
from throttle import Throttler, TokenBucket

SPEED = Measure("decisions/s", "more")
TIMES_FASTEST = Measure("speed ÷ the fastest alternative's")


def acquirer(url: str, rules: int) -> Decide:
    throttler = Throttler(Celery("bench", broker=url))
    buckets = [
        TokenBucket(f"{UNBOUND}/{period}s", burst=UNBOUND, name=f"rule{period}")
        for period in PERIODS[:rules]
    ]

    def acquire() -> bool:
        with throttler.acquire(*buckets):
            return True

    return acquire


def compare(bench: Bench, rules: int, target: float | None) -> Iterator[Figure]:
    server = bench.redis()
    theirs = dict([*from_limits(server, rules), *from_throttled_py(server, rules)])
    count = bench.size(1200, 60) // rules
    trials: dict[str, Callable[[], Cost]] = {
        OURS: partial(decide_often, server, acquirer(server.url, rules), count),
        **{name: partial(decide_often, server, theirs[name], count) for name in theirs},
    }
    costs = bench.interleave(trials)
    fastest = max((rates(costs[name]) for name in theirs), key=median)
    for name, own in costs.items():
        yield SPEED.of(name, rates(own))
        if name == OURS:
            yield TIMES_FASTEST.of(name, ratios(rates(own), fastest), at_least=target)
        yield from cpu_figures(name, own, CLIENT_CPU)


def run(bench: Bench) -> Iterator[Figure]:
    for case, rules, target in (("One rule", 1, 0.5), ("Three rules", 3, None)):
        yield from (replace(figure, case=case) for figure in compare(bench, rules, target))

"""The contenders against an nginx that takes a steady rate of calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from benchmarks.bench import Bench
from benchmarks.downstream.tasks import ADAPTIVE, BACKOFF, FIXED, Caller
from benchmarks.downstream.trial import Trial
from benchmarks.figures import Figure
from benchmarks.nginx import Nginx

CONTENDERS = (ADAPTIVE, FIXED, BACKOFF)
CAPACITY = 100
BASELINE_SECONDS = 15


def compare(
    bench: Bench,
    seconds: int,
    least_used: float,
    most_refused: float | None = None,
    directives: str = "",
    ceiling: int = 3 * CAPACITY,
    names: Sequence[str] = CONTENDERS,
    capacity: int = CAPACITY,
) -> Iterator[Figure]:
    for name in bench.some(names, 1):
        with bench.part() as part:
            port = Nginx(part, [capacity], burst=5, directives=directives).port
            limit, length = (ceiling, seconds) if name == ADAPTIVE else (capacity, BASELINE_SECONDS)
            trial = Trial(part, Caller(name, port, limit), [capacity])
            length = bench.size(length, 1)
            trial.run_until(length)
            yield from trial.figures(length, capacity * length, least_used, most_refused)

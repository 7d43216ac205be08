"""An nginx that takes 30/s and refuses 2% of calls at random, under a ceiling of 30/s.

Such a call gets a 429 with no delay, just as one over the limit does.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.bench import Bench
from benchmarks.downstream.steady import compare
from benchmarks.figures import Figure

CAPACITY = 30
DIRECTIVES = "if ($one_in_50) { return 429; }"


def run(bench: Bench) -> Iterator[Figure]:
    return compare(bench, 120, 85, directives=DIRECTIVES, ceiling=CAPACITY, capacity=CAPACITY)

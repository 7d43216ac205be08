"""What a rule's jobs have been like so far, from its counters. See lua/base/counters.lua."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha1
from typing import NamedTuple

from throttle.forecast.run_times import usual_run_time
from throttle.store.wire.tokens import to_token

_RUN = re.compile(r" (\w+):(\d+)")


class Usage(NamedTuple):
    ended: float
    run_time: float  # The mean of all that have ended. A batch counts once.
    cost: float  # As stated.
    settled: float  # The share of that which they turned out to cost.
    latest_runs: list[tuple[str, float]]  # The mark of each one's task, and its run time.

    @classmethod
    def read(cls, counters: Mapping[str, float], latest_runs: str) -> Usage:
        count = defaultdict(float, counters)
        ended = sum(count[outcome] for outcome in ("succeeded", "failed", "retried", "ignored"))
        started, change = count["started"] + count["granted"], count["settled_units"] / 1000
        cost = (started + count["extra_units"] / 1000 - change) / started if started else 1.0
        # Jobs that are still running have mostly not settled yet.
        stated = cost * max(1, started - count["running"])
        settled = max(0.01, 1 + change / stated) if stated > 0 else 1.0
        runs = [(mark, int(time) / 1000) for mark, time in _RUN.findall(latest_runs)]
        calls = max(1, ended - count["batched"] + count["batches"])
        return cls(ended, count["ran_ms"] / 1000 / calls, max(0.0, cost), settled, runs)


def run_time_of(task: str, usages: Iterable[Usage]) -> float | None:
    """Return how long a task's next jobs will run, given the usage of its rules."""
    digest = sha1(to_token(task).encode(), usedforsecurity=False).hexdigest()
    # The rule that has seen the fewest jobs is the likeliest to be the task's own.
    timed = sorted((usage for usage in usages if usage.ended), key=lambda usage: usage.ended)
    for usage in timed:
        if own := [time for mark, time in usage.latest_runs if digest.startswith(mark)]:
            is_alone = len(own) == len(usage.latest_runs)
            return usual_run_time(own, usage.run_time if is_alone else None)
    return timed[0].run_time if timed else None

"""How long the jobs to come will run, going by those that have ended. Times are seconds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import fsum, log, sqrt

FEWEST = 3  # So many jobs can show a change.
CLEAR_CHANGE = 5  # In standard errors. It is high since every place in the sample is tried.
CHANCE = 3  # In standard errors too.
JITTER = 0.01  # Differences of less are noise.


def usual_run_time(latest: Sequence[float], overall: float | None = None) -> float:
    """Return the mean of the `latest` times, the oldest first, since they last changed.

    The `overall` mean is of far more jobs, so it is the better one unless they contradict it.
    """
    since = _last_change(latest)
    sample = latest[since:]
    mean = fsum(sample) / len(sample)
    if overall is None or since:
        return mean
    error = sqrt(fsum((each - mean) ** 2 for each in sample)) / len(sample)
    return overall if abs(mean - overall) <= CHANCE * error else mean


def _last_change(times: Sequence[float]) -> int:
    """Return the place that parts the times most clearly into slower and quicker ones, or 0."""
    values = [log(time + JITTER) for time in times]
    count, sums = len(values), [0.0, *accumulate(values)]
    variation = fsum((each - sums[-1] / count) ** 2 for each in values) if values else 0.0

    def explained(place: int) -> float:
        step = sums[place] / place - (sums[-1] - sums[place]) / (count - place)
        return step**2 * place * (count - place) / count

    place = max(range(1, count - FEWEST + 1), key=explained, default=0)
    if not place:
        return 0
    noise = max((variation - explained(place)) / (count - 2), JITTER)
    if explained(place) <= CLEAR_CHANGE**2 * noise:
        return 0
    return place + _last_change(times[place:])

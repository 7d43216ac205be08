"""How long a permit stays good. One that is used late would bunch with those after it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from throttle.store.jobs import Job

if TYPE_CHECKING:
    from throttle.worker.seats import JobSeat

SHORTEST = 0.02
CATCH_UP = 0.01  # The part of a margin that the store may have used.


class Freshness:
    def __init__(self, lease: float) -> None:
        self._longest = lease / 2
        self._usual = 0.0  # From asking the store to starting. A steady delay bunches nothing.

    def lifetime(self, job: Job) -> float:
        if job.margin is None:
            return self._longest
        # It doubles each time that this job misses, so that a slow hand-over gets through at last.
        floor = max(SHORTEST, 2 * self._usual) * 2.0 ** min(job.misses, 20)
        return min(max(floor, job.margin - CATCH_UP), self._longest)

    def observe(self, seat: JobSeat, started_at: float) -> None:
        delay = min(started_at - seat.asked_at, 2 * max(SHORTEST, 2 * self._usual))
        self._usual += (delay - self._usual) / 16

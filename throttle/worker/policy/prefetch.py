"""How far a worker claims ahead: of its free slots, and of the clock.

A job of a millisecond is over before the store could be asked for the next, so such jobs are
claimed beyond the free slots. That is done only while the store has plenty to give, and by so
little that a permit is used no later than a slow hand-over might use it.
"""

from __future__ import annotations

from math import ceil

WORK = 0.01  # How much work may be prefetched for each slot.
SLOT_PATIENCE = 0.02  # A job that has found no slot by then goes back, for another worker to take.
SHORTEST_JOB = 1e-4
LONGEST_JOB = 0.1  # One that takes longer counts as this, which alone ends the prefetch.
RESTART_AFTER = 4  # Jobs that must end before a prefetch that was cut short begins again.
SHORTEST_AHEAD, LONGEST_AHEAD = 0.015, 0.25


def look_ahead(round_trip: float) -> float:
    """Return how far into the future to ask for starts: until the next answer can be here."""
    return min(SHORTEST_AHEAD + 1.5 * round_trip, LONGEST_AHEAD)


class Prefetch:
    def __init__(self) -> None:
        self._job_length = 2 * WORK
        self._jobs_to_wait = 0
        self._is_wanted = False
        self._paced_for = 0.0
        self.gets_several = False  # If so, fewer polls would start just as many jobs.

    @property
    def per_slot(self) -> int:
        if not self._is_wanted or self._job_length > WORK or self._jobs_to_wait:
            return 0
        return ceil((WORK + self._paced_for) / max(self._job_length, SHORTEST_JOB))

    def observe_job(self, length: float) -> None:
        self._jobs_to_wait = max(0, self._jobs_to_wait - 1)
        self._job_length += (min(length, LONGEST_JOB) - self._job_length) / 8

    def observe_answer(self, claims: int, offered: int, passed: bool, last_delay: float) -> None:
        """It takes a full answer to begin, and goes on while the store gives several at a time.

        `passed` says that there were arrivals and that none had to wait, so no limit cut the answer
        short. `last_delay` is how far ahead its last start is. A slot can run jobs meanwhile.
        """
        self._paced_for = last_delay
        if claims < min(offered, 2) and not passed:
            self._is_wanted = self.gets_several = False
        elif claims:
            self._is_wanted |= claims == offered
            self.gets_several |= claims > 1

    def end(self) -> None:
        self._jobs_to_wait = RESTART_AFTER

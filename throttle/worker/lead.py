"""Claiming ahead, for jobs so quick that their slots would mostly wait for the store.

It is done only while the limits do not bind, and by so little that a permit is used no later than
a slow hand-over might use it.
"""

from __future__ import annotations

WORK = 0.01  # How much work may be claimed ahead for each slot.
LIFETIME = 0.02  # A job that has found no slot by then goes back, for another worker to take.
SHORTEST_JOB = 1e-4
LONGEST_JOB = 0.1  # One that takes longer counts as this, which alone is enough to end the lead.


class Lead:
    def __init__(self) -> None:
        self._job_length = 2 * WORK
        self._is_wanted = False
        self.in_batches = False  # If so, fewer exchanges would start just as many jobs.

    @property
    def per_slot(self) -> int:
        return int(WORK / max(self._job_length, SHORTEST_JOB)) if self._is_wanted else 0

    def observe_job(self, length: float) -> None:
        self._job_length += (min(length, LONGEST_JOB) - self._job_length) / 8

    def observe_answer(self, claims: int, offered: int) -> None:
        """It takes a full answer to begin, and goes on while the store gives several at a time."""
        if claims < min(offered, 2):
            self._is_wanted = self.in_batches = False
        elif claims:
            self._is_wanted |= claims == offered
            self.in_batches |= claims > 1

    def end(self) -> None:
        """It will take several quick jobs to begin again."""
        self._job_length = max(self._job_length, 2 * WORK)

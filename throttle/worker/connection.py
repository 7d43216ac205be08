"""The connection to the store. It knows when that is down or full, and logs each once."""

from __future__ import annotations

import logging
import time
from collections import deque
from math import inf

from throttle.errors import StoreUnavailable
from throttle.store.jobs import NewJob
from throttle.store.script import StoreFull
from throttle.store.session import Answer, Report, Session

logger = logging.getLogger("throttle")
FULL_PAUSE = 1.0
FULL_SPELL = 5.0  # A draining store hovers at its limit. Refusals this close count as one spell.


class Connection:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._name = session.store if session.store.partition else "The throttle store"
        self.is_down = False
        self.is_full = False
        self.round_trip = 0.0  # The shortest of the last few.
        self._round_trips: deque[float] = deque(maxlen=8)
        self._refused_at = -inf
        self._said_full = False
        self._fault = StoreUnavailable  # The kind that was last logged.

    @property
    def is_stuck(self) -> bool:
        """Whether the store takes no new jobs."""
        return self.is_down or self.is_full

    @property
    def may_hold(self) -> bool:
        return time.monotonic() >= self._refused_at + FULL_PAUSE

    def poll(
        self, report: Report, arrivals: list[NewJob], slots: int, may_discard: int, ahead: float
    ) -> Answer | None:
        """Return None if the store is down. Then the same report must be sent next."""
        sent_at = time.monotonic()
        try:
            answer = self._session.poll(report, arrivals, slots, may_discard, ahead)
        except StoreFull as error:
            if not self._said_full:
                logger.error("%s New jobs stay with the broker meanwhile.", error)
            self.is_full, self._said_full, self._refused_at = True, True, sent_at
            return self.poll(report, [], slots, may_discard, ahead) if arrivals else None
        except StoreUnavailable as error:
            self._fail(error)
            return None
        if self.is_down:
            logger.warning("%s is back.", self._name)
        self.is_down, self.is_full = False, self.is_full and not answer.held
        if self._said_full and not self.is_full and sent_at > self._refused_at + FULL_SPELL:
            logger.warning("%s has room again.", self._name)
            self._said_full = False
        self._round_trips.append(time.monotonic() - sent_at)
        self.round_trip = min(self._round_trips)
        return answer

    def _fail(self, error: StoreUnavailable) -> None:
        if not self.is_down or type(error) is not self._fault:
            whose = "Its" if self._session.store.partition else "Throttled"
            logger.error("%s %s tasks wait meanwhile.", error, whose)
        self.is_down, self._fault = True, type(error)

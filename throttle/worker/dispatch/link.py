"""The link to one partition: whether it is down or full, and when it wants to be polled.

It runs on the dispatcher's thread, with two threads that only wait for Redis: one listens for
notifications and, among several partitions, one makes the calls.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from math import inf
from queue import Queue

from throttle.errors import StoreUnavailable
from throttle.store.connection.script import StoreFull
from throttle.store.poll import Answer, Report, Session
from throttle.worker.job import Arrival
from throttle.worker.loop.slots import Offer

logger = logging.getLogger("throttle")
FULL_PAUSE = 1.0
FULL_SPELL = 5.0  # A draining store hovers at its limit. Refusals this close count as one spell.
# By its place among the idle workers, how long after a job is due a worker calls. The second stands
# in for a first that has frozen, and the others' heartbeats for both.
DELAYS = {0: 0.0, 1: 0.25}


@dataclass(slots=True)
class Poll:
    """One round trip. Its `answer` stays None if the partition is down."""

    began_at: float
    report: Report
    arrivals: list[Arrival]
    offer: Offer
    may_discard: int
    ahead: float
    allowances: dict[str, int]
    asked_at: float = field(default_factory=time.monotonic)
    answer: Answer | None = None


class Link:
    """It logs each outage once. It rings the `bell` for a notification, or for a late answer."""

    def __init__(self, session: Session, bell: threading.Event, retry_delay: float) -> None:
        self.session = session
        self.retry_delay = retry_delay
        self.is_down = False
        self.is_full = False
        self.awaits_parked_jobs = False  # If so, newer jobs must stay behind those.
        self.round_trip = 0.0  # The shortest of the last few.
        self.late: Poll | None = None  # One that the dispatcher has stopped waiting for.
        self.is_answered = threading.Event()
        self._bell = bell
        self._name = session.store if session.store.partition else "The throttle store"
        self._is_running = True
        self._polls: Queue[Poll | None] | None = None
        self._round_trips: deque[float] = deque(maxlen=8)
        self._refused_at = -inf
        self._said_full = False
        self._fault = StoreUnavailable  # The kind that was last logged.
        self._answered = self._notified = inf  # When to call, by each of the two.

    def start(self) -> None:
        threading.Thread(target=self._listen, name="throttle-notifier", daemon=True).start()

    def stop(self) -> None:
        self._is_running = False
        if self._polls:
            self._polls.put(None)

    @property
    def is_up(self) -> bool:
        return not (self.late or self.is_down)

    @property
    def is_stuck(self) -> bool:
        """Whether the partition takes no new jobs."""
        return self.is_full or self.awaits_parked_jobs or not self.is_up

    @property
    def may_hold(self) -> bool:
        return not self.awaits_parked_jobs and time.monotonic() >= self._refused_at + FULL_PAUSE

    @property
    def due_at(self) -> float:
        """When to call, so that the call reaches the store on time."""
        return min(self._answered, self._notified)

    def send(self, poll: Poll, patience: float | None) -> bool:
        """Return whether the poll has ended. With `patience`, it may go on as the `late` one."""
        self._notified = inf
        if patience is None:
            self._ask(poll, poll.arrivals)
            return True
        if self._polls is None:
            self._polls = Queue()
            threading.Thread(target=self._serve, name="throttle-poller", daemon=True).start()
        self.is_answered.clear()
        self._polls.put(poll)
        if not self.is_answered.wait(patience):
            self.late = poll
        return self.is_answered.is_set()

    def conclude(self, poll: Poll, now: float) -> None:
        """A notification that came during the poll may be older or newer, so both count."""
        self.late = None
        if answer := poll.answer:
            delay = inf if answer.place is None else DELAYS.get(answer.place, inf)
            self._answered = now - self.round_trip + answer.wake + delay

    # The call itself.

    def _serve(self) -> None:
        while self._polls and (poll := self._polls.get()):
            try:
                self._ask(poll, poll.arrivals)
            except Exception:
                logger.exception("Unexpected error in the throttler")
            self.is_answered.set()
            if self.late:
                self._bell.set()

    def _ask(self, poll: Poll, arrivals: list[Arrival]) -> None:
        session, sent_at = self.session, time.monotonic()
        session.allowances = poll.allowances
        jobs, slots = [each.job for each in arrivals], poll.offer.slots
        try:
            poll.answer = session.poll(poll.report, jobs, slots, poll.may_discard, poll.ahead)
        except StoreFull as error:
            self._on_full(error, sent_at)
            if arrivals:
                self._ask(poll, [])
        except StoreUnavailable as error:
            self._on_down(error)
        else:
            self._on_answer(poll.answer, sent_at)

    def _on_full(self, error: StoreFull, sent_at: float) -> None:
        if not self._said_full:
            logger.error("%s New jobs stay with the broker meanwhile.", error)
        self.is_full, self._said_full, self._refused_at = True, True, sent_at

    def _on_down(self, error: StoreUnavailable) -> None:
        if not self.is_down or type(error) is not self._fault:
            whose = "Its" if self.session.store.partition else "Throttled"
            logger.error("%s %s tasks wait meanwhile.", error, whose)
        self.is_down, self._fault = True, type(error)

    def _on_answer(self, answer: Answer, sent_at: float) -> None:
        if self.is_down:
            logger.warning("%s is back.", self._name)
        self.is_down, self.is_full = False, self.is_full and not answer.held
        if self._said_full and not self.is_full and sent_at > self._refused_at + FULL_SPELL:
            logger.warning("%s has room again.", self._name)
            self._said_full = False
        self._round_trips.append(time.monotonic() - sent_at)
        self.round_trip = min(self._round_trips)

    # The listening thread.

    def _listen(self) -> None:
        store, worker = self.session.store, self.session.id
        while self._is_running:
            store.notifications(worker, self._on_notification, lambda: self._is_running)
            time.sleep(self.retry_delay)

    def _on_notification(self, delay: float) -> None:
        earlier = self.due_at
        self._notified = time.monotonic() + delay - self.round_trip
        self._answered = inf
        if self._notified < earlier:
            self._bell.set()

"""A worker's polls of one partition: what goes into the next, and when that is due."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from queue import Queue

from throttle.errors import StoreUnavailable
from throttle.store.controls import revoke
from throttle.store.partitions import home_at, partitions_of
from throttle.store.session import Answer, Session
from throttle.worker.connection import Connection
from throttle.worker.dispatch.arrivals import Arrivals
from throttle.worker.dispatch.leases import Leases
from throttle.worker.dispatch.notifier import Notifier
from throttle.worker.job import Arrival
from throttle.worker.news import Outbox, Revoke

logger = logging.getLogger("throttle")

MOST_JOBS = 32  # Held or claimed in one call, which blocks Redis while it runs.
WAY_TURN = 0.01  # Of the ways that have only news which can wait, one is polled this often.
RETRY_DELAY = 0.2
LONGEST_IDLE = 10.0


def heartbeat_for(lease: float) -> float:
    return min(1.0, lease / 6)


@dataclass(slots=True)
class Poll:
    """One poll. Its `answer` stays None if the partition is down."""

    began_at: float
    batch: list[Arrival]
    slots: int
    may_discard: int
    ahead: float
    allowances: dict[str, int]
    asked_at: float = field(default_factory=time.monotonic)
    answer: Answer | None = None


class Poller:
    """Only for the dispatcher's thread, which leaves it alone while it has a `call` under way."""

    def __init__(
        self, session: Session, lease: float, arrivals: Arrivals, leases: Leases, outbox: Outbox
    ) -> None:
        self.session, self.arrivals, self.leases = session, arrivals, leases
        self.partition = session.store.partition
        self._other_ways = len(partitions_of(home_at(self.partition))) - 1
        self.connection = Connection(session)
        self.revokes: deque[Revoke] = deque()
        self.call: Poll | None = None
        self.is_answered = threading.Event()
        self.batch: list[Arrival] = []  # The arrivals that go with the report.
        self.next_at = self.polled_at = 0.0
        self.job_at = inf  # When a job may next start, as it last said.
        # Whether it was last asked with no slot to spare. If so, it will send no notification.
        self.may_have_jobs = True
        self._outbox = outbox
        self._heartbeat = heartbeat_for(lease)
        self._idle_for = min(LONGEST_IDLE, lease / 3)
        self._retry_delay = self._heartbeat if self.partition else min(RETRY_DELAY, self._heartbeat)
        self._notifier = Notifier(session, self.connection, outbox.bell, self._retry_delay)
        self._calls: Queue[Poll | None] | None = None
        self._audit_at = 0.0

    def start(self) -> None:
        self._notifier.start()

    def stop(self) -> None:
        self._notifier.stop()
        if self._calls:
            self._calls.put(None)

    @property
    def is_up(self) -> bool:
        return not (self.call or self.connection.is_down)

    @property
    def is_stuck(self) -> bool:
        """Whether it takes no new jobs."""
        return bool(self.call) or self.connection.is_stuck

    @property
    def has_report(self) -> bool:
        return bool(self.leases.news or self.revokes or self.leases.report.refiled)

    @property
    def has_leases(self) -> bool:
        return bool(self.leases.jobs or self.leases.discarded)

    @property
    def can_gather(self) -> bool:
        """Whether its news may wait for its turn among its shard's ways."""
        return self._other_ways > 0 and not self.leases.news.is_urgent

    def has_jobs(self, now: float) -> bool:
        return self.may_have_jobs and self.job_at <= now

    def due_at(self) -> float:
        """Return when to poll, if the worker has nothing to say before then."""
        if not self.is_up:
            return inf if self.call else self.next_at
        return min(self.next_at, max(self._notifier.due_at, self._outbox.quiet_until))

    def gather(self) -> list[Arrival]:
        """Return the arrivals for the next poll. After a failure, the same are sent again."""
        if self.is_up:
            self.batch = self.arrivals.batch(MOST_JOBS) if self.connection.may_hold else []
        return self.batch if self.arrivals.still_has(self.batch) else []

    def write_report(self, now: float) -> None:
        self._notifier.before_poll()
        if is_audit := now >= self._audit_at:
            self._audit_at = now + self._heartbeat
        if self.is_up:
            self.leases.write_report(is_audit)

    def send(self, call: Poll, patience: float | None) -> bool:
        """Return whether the call has ended. With `patience`, it goes on in the background."""
        if patience is None:
            self._ask(call)
            return True
        if self._calls is None:
            self._calls = Queue()
            threading.Thread(target=self._serve, name="throttle-poller", daemon=True).start()
        self.is_answered.clear()
        self._calls.put(call)
        if not self.is_answered.wait(patience):
            self.call = call
        return self.is_answered.is_set()

    def _ask(self, call: Poll) -> None:
        jobs, report = [each.job for each in call.batch], self.leases.report
        self.session.allowances = call.allowances
        call.answer = self.connection.poll(report, jobs, call.slots, call.may_discard, call.ahead)

    def _serve(self) -> None:
        while self._calls and (call := self._calls.get()):
            try:
                self._ask(call)
            except Exception:
                logger.exception("Unexpected error in the throttler")
            self.is_answered.set()
            if self.call:
                self._outbox.bell.set()

    def observe(self, call: Poll, now: float) -> None:
        """Plan the next poll from the end of this one."""
        self.call, self.polled_at, answer = None, now, call.answer
        if answer is None:
            self.next_at = now + self._retry_delay
            return
        origin = now - self.connection.round_trip  # So that the next call arrives on time.
        self._notifier.after_poll(origin, answer.wake, answer.place)
        self.job_at, self.may_have_jobs = origin + answer.due, len(answer.claims) >= call.slots
        has_work = self.has_leases or answer.claims or answer.discarded or answer.has_leaving_jobs
        self.next_at = now + self._heartbeat
        if self.partition and not has_work and answer.wake > self._idle_for:
            self.next_at = (now // self._idle_for + 1) * self._idle_for  # All in one round.

    def expect_job_at(self, moment: float) -> None:
        """Poll then, for a job that is held back only by this worker's own `rate_limit`."""
        self.job_at, self.next_at = min(self.job_at, moment), min(self.next_at, moment)

    def plan_arrivals(self) -> None:
        if self.arrivals and self.connection.may_hold:
            self._outbox.wake()

    def revoke(self, polled_at: float) -> None:
        """Carry out each revoke once the store has the jobs that came before it."""
        revokes, ends_at = self.revokes, time.monotonic() + self._heartbeat
        if revokes and not self.is_stuck:
            polled_at = min(polled_at, self.arrivals.oldest())
        with suppress(StoreUnavailable):  # They are tried again after the next poll.
            while revokes and revokes[0].heard_at < polled_at:
                for _job in revoke(self.session.store, revokes[0].task_ids, revokes[0].tags):
                    if time.monotonic() > ends_at:
                        self._outbox.wake()
                        return
                revokes.popleft()
                self._outbox.wake()

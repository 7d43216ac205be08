"""All that a worker has in one partition: new jobs, leases, the report on them, and the link.

Only the dispatcher's thread runs this.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import inf

from throttle.errors import StoreUnavailable
from throttle.jobs import checkpoints
from throttle.jobs.messages import read_call
from throttle.jobs.outcomes import GOES_BACK, Outcome
from throttle.store.admin.controls import revoke
from throttle.store.partitions import home_at, partitions_of
from throttle.store.poll import Answer, Dropped, Release, Report, Session, poll_of
from throttle.store.wire.jobs import Job
from throttle.worker.dispatch.link import Link, Poll
from throttle.worker.job import Arrival, GrantedJob
from throttle.worker.news import BrokerLost, Ended, Item, Part, Revoke, Started, comes_again
from throttle.worker.specs import Specs

logger = logging.getLogger("throttle")

MOST_JOBS = 32  # Held or claimed in one call, which blocks Redis while it runs.
MOST_BYTES = 2**20  # Of the new jobs in one call, unless a single message has more.
MOST_REPORTS = 100
RETRY_DELAY = 0.2
LONGEST_IDLE = 10.0


def heartbeat_for(lease: float) -> float:
    return min(1.0, lease / 6)


class Partition:
    def __init__(self, session: Session, lease: float, specs: Specs, bell: threading.Event) -> None:
        self.name = session.store.partition
        self.session = session
        self._specs = specs
        self._heartbeat = heartbeat_for(lease)
        self._idle_for = min(LONGEST_IDLE, lease / 3)
        self._has_other_ways = len(partitions_of(home_at(self.name))) > 1
        retry_delay = self._heartbeat if self.name else min(RETRY_DELAY, self._heartbeat)
        self.link = Link(session, bell, retry_delay)

        self.arrivals: deque[Arrival] = deque()  # In order, until the store has them.
        self.jobs: dict[str, GrantedJob] = {}  # By the tokens of their leases.
        self.discarded: set[str] = set()  # The leases of jobs that Celery is told will never run.

        # What the store has yet to be told.
        self._starts: deque[Started] = deque()
        self._ends: deque[Ended] = deque()
        self._drops: deque[Dropped] = deque()
        self._revokes: deque[Revoke] = deque()
        self._is_urgent = False

        # What goes into a poll. After a failure, the same is sent again.
        self.report = Report()
        self.sent: list[Arrival] = []

        self.next_at = self.polled_at = self._audit_at = 0.0
        self.job_at = inf  # When a job may next start, as it last said.
        # Whether it was last asked with no slot to spare. If so, it will send no notification.
        self.may_have_jobs = True

    def hear(self, item: Item) -> None:
        match item:
            case Arrival():
                self.arrivals.append(item)
            case Started():
                self._starts.append(item)
            case Ended():
                self._ends.append(item)
                self._is_urgent |= item.is_urgent
            case Dropped():
                self._drops.append(item)
            case Revoke():
                self._revokes.append(item)
            case BrokerLost():
                self.arrivals = deque(each for each in self.arrivals if not comes_again(each))

    # When to poll.

    @property
    def has_report(self) -> bool:
        return bool(self._starts or self._revokes or self.must_report)

    @property
    def must_report(self) -> bool:
        """Whether it has more to say than can wait for a later report."""
        many_starts = sum(self._size(each.token) for each in self._starts) >= MOST_REPORTS
        return bool(self._ends or self._drops or many_starts)

    @property
    def has_unreported_returns(self) -> bool:
        """Whether jobs that go back are not in the report. A claim would then overtake them."""
        return any(each.outcome in GOES_BACK for each in self._ends)

    @property
    def has_leases(self) -> bool:
        return bool(self.jobs or self.discarded)

    @property
    def can_send_arrivals(self) -> bool:
        return bool(self.arrivals) and self.link.may_hold

    @property
    def can_gather(self) -> bool:
        """Whether its news may wait for its turn among its shard's ways."""
        return self._has_other_ways and not self._is_urgent

    def has_jobs(self, now: float) -> bool:
        return self.may_have_jobs and self.job_at <= now

    def due_at(self, quiet_until: float) -> float:
        """Return when to poll, if the worker has nothing to say before then."""
        if not self.link.is_up:
            return inf if self.link.late else self.next_at
        return min(self.next_at, max(self.link.due_at, quiet_until))

    def expect_job_at(self, moment: float) -> None:
        """Poll then, for a job that is held back only by this worker's own `rate_limit`."""
        self.job_at, self.next_at = min(self.job_at, moment), min(self.next_at, moment)

    # Before a poll.

    def choose_arrivals(self) -> list[Arrival]:
        """Return the arrivals for the next poll. They stay here until it has been answered."""
        if self.link.is_up:
            self.sent = self._first_arrivals() if self.link.may_hold else []
        return self.sent if self.sent and self._is_first(self.sent[0]) else []

    def _first_arrivals(self) -> list[Arrival]:
        first, room = list(islice(self.arrivals, MOST_JOBS)), MOST_BYTES
        for index, each in enumerate(first):
            room -= len(each.job.message)
            if index and room < 0:
                return first[:index]
        return first

    def _is_first(self, arrival: Arrival) -> bool:
        """One that was sent is not, if the broker's connection has gone since."""
        return bool(self.arrivals) and self.arrivals[0] is arrival

    def write_report(self, now: float) -> Report:
        report = self.report
        if not self.link.is_up:
            return report
        self._is_urgent = False
        room = MOST_REPORTS - len(report.released)
        while self._ends and room > 0:
            token, outcome, pause, strained, _, parts = self._ends.popleft()
            room -= self._size(token)
            if parts:
                report.splits[token] = parts[0].place
                self._split(token, parts)
            failure = self.jobs[token].failure if token in self.jobs else None
            report.released.append(Release(token, outcome.value, pause, strained, failure))
        released = {release.token for release in report.released}
        room = MOST_REPORTS - len(report.started)
        while self._starts and room > 0:
            token, is_final = self._starts.popleft()
            if token in self.jobs and (token not in released or token in report.splits):
                room -= self._size(token)
                report.started[token] = is_final
        while self._drops and len(report.dropped) < MOST_REPORTS:
            report.dropped.append(self._drops.popleft())
        if now >= self._audit_at:
            self._audit_at = now + self._heartbeat
            report.has = [*self.jobs, *self.discarded]
        return report

    def _size(self, token: str) -> int:
        """A report on a batch is as much work for the store as one on each of its jobs."""
        return 1 + len(job.claim.others) if (job := self.jobs.get(token)) else 1

    def _split(self, token: str, parts: Sequence[Part]) -> None:
        is_covered = self.jobs[token].is_covered
        for part in parts:
            part.job.is_covered = is_covered
            self.jobs[part.job.claim.token] = part.job

    # After a poll.

    def plan_next(self, poll: Poll, now: float) -> None:
        self.link.conclude(poll, now)
        self.polled_at, answer = now, poll.answer
        if answer is None:
            self.next_at = now + self.link.retry_delay
            return
        self.job_at = now - self.link.round_trip + answer.due  # So that a call arrives on time.
        self.may_have_jobs = len(answer.claims) >= poll.offer.slots
        has_work = self.has_leases or answer.claims or answer.discarded or answer.has_leaving_jobs
        self.next_at = now + self._heartbeat
        if self.name and not has_work and answer.wake > self._idle_for:
            self.next_at = (now // self._idle_for + 1) * self._idle_for  # All in one round.

    def take_stored(self, sent: list[Arrival], answer: Answer) -> dict[int, Arrival]:
        """Remove the arrivals that the store has taken, and return them by their indexes."""
        return {
            index: self.arrivals.popleft()
            for index, each in enumerate(sent[: answer.held])
            if self._is_first(each)
        }

    def close_report(self, answer: Answer, now: float) -> list[Arrival]:
        """Return the jobs that must run again and that the store has lost, to arrive anew."""
        report, self.report, again = self.report, Report(), []
        if answer.forgotten_polls:
            for token, each in self.jobs.items():
                if poll_of(token) in answer.forgotten_polls:
                    each.is_covered = False
        for token, is_final in report.started.items():
            if is_final and token not in answer.lost:
                self.jobs[token].is_covered = False
        for release in report.released:
            self.discarded.discard(release.token)
            job = self.jobs.pop(release.token, None)
            if job and release.token in answer.lost and _is_only_here(job, release.outcome):
                if saved := release.pause and release.pause.checkpoint:
                    job.claim.message = checkpoints.join(saved, job.claim.message)
                again += [self._as_arrival(claim, now) for claim in job.claim.each()]
        if answer.lost:
            logger.warning(
                "This worker lost %d leases: it was silent for longer than throttle_lease, or the "
                "throttle store lost data.",
                len(answer.lost),
            )
        self._ends.extend(Ended(token, Outcome.UNUSED) for token in reversed(answer.unused))
        self.discarded.update(job.token for job in answer.discarded)
        return again

    def _as_arrival(self, claim: Job, now: float) -> Arrival:
        message = self._specs.unpack(claim.message)
        new = self._specs.new_job(claim.task, claim.queue, message, read_call(message))
        new = replace(new, message=claim.message, refusable=False, may_merge=False)
        return Arrival(claim.task, new, message, now, broker_has_it=False)

    def revoke(self, polled_at: float) -> bool:
        """Carry out each revoke once the store has the jobs before it. Return whether any began."""
        revokes, ends_at, began = self._revokes, time.monotonic() + self._heartbeat, False
        if self.arrivals and not self.link.is_stuck:
            polled_at = min(polled_at, self.arrivals[0].received_at)
        with suppress(StoreUnavailable):  # They are tried again after the next poll.
            while revokes and revokes[0].heard_at < polled_at:
                for _job in revoke(self.session.store, revokes[0].task_ids, revokes[0].tags):
                    if time.monotonic() > ends_at:
                        return True
                revokes.popleft()
                began = True
        return began

    def unreturned(self) -> list[str]:
        """Return the task ids of jobs that should run again, and that only this worker knows of."""
        ends: list[Release | Ended] = [*self.report.released, *self._ends]
        return [each.job.task_id for each in self.arrivals if not each.broker_has_it] + [
            claim.task_id
            for each in ends
            if (job := self.jobs.get(each.token)) and _is_only_here(job, each.outcome)
            for claim in job.claim.each()
        ]


def _is_only_here(job: GrantedJob, outcome: str) -> bool:
    """Whether a job must run again, although the store would not bring it back by itself."""
    return outcome in GOES_BACK and not job.is_covered

"""The leases that this worker has in one partition, and its report on them."""

from __future__ import annotations

import logging
from dataclasses import replace

from throttle.jobs.messages import read_call
from throttle.jobs.outcomes import GOES_BACK
from throttle.store.session import Answer, Release, Report, poll_of
from throttle.worker.job import Arrival, GrantedJob
from throttle.worker.loop.inbox import Inbox
from throttle.worker.news import Ended, News
from throttle.worker.specs import Specs

logger = logging.getLogger("throttle")
MOST_REPORTS = 100


class Leases:
    """Only for the dispatcher's thread."""

    def __init__(self, specs: Specs, inbox: Inbox, news: News) -> None:
        self.report = Report()  # It stays as it is until the store has answered it.
        self.jobs: dict[str, GrantedJob] = {}
        self.discarded: set[str] = set()
        self.news = news
        self._specs = specs
        self._inbox = inbox

    @property
    def has_more(self) -> bool:
        """Whether more is waiting than can wait for a later report."""
        news = self.news
        return bool(news.releases or news.drops or len(news.starts) >= MOST_REPORTS)

    def write_report(self, with_audit: bool) -> None:
        report, news = self.report, self.news
        news.is_urgent = False
        while news.releases and len(report.released) < MOST_REPORTS:
            token, outcome, pause, strained = news.releases.popleft()
            report.released.append(Release(token, outcome.value, pause, strained))
        released = {release.token for release in report.released}
        while news.starts and len(report.started) < MOST_REPORTS:
            started, is_final = news.starts.popleft()
            if (token := started.claim.token) in self.jobs and token not in released:
                report.started[token] = is_final
        while news.drops and len(report.dropped) < MOST_REPORTS:
            report.dropped.append(news.drops.popleft())
        if with_audit:
            report.has = [*self.jobs, *self.discarded]

    def close_report(self, answer: Answer, now: float) -> None:
        """Take the store's answer. A job that must run again, and that it lacks, arrives anew."""
        report, self.report = self.report, Report()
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
                self._inbox.add_again(self._as_arrival(job, now))
        if answer.lost:
            logger.warning(
                "This worker lost %d leases: it was silent for longer than throttle_lease, or the "
                "throttle store lost data.",
                len(answer.lost),
            )

    def _as_arrival(self, job: GrantedJob, now: float) -> Arrival:
        claim = job.claim
        message = self._specs.unpack(claim.message)
        new = self._specs.new_job(claim.task, claim.queue, message, read_call(message))
        new = replace(new, message=claim.message, refusable=False, may_merge=False)
        return Arrival(claim.task, new, message, now)

    def unreturned(self) -> list[str]:
        """Return the task ids of jobs that should run again, and that only this worker knows of."""
        ends: list[Release | Ended] = [*self.report.released, *self.news.releases]
        return [
            job.claim.task_id
            for each in ends
            if (job := self.jobs.get(each.token)) and _is_only_here(job, each.outcome)
        ]


def _is_only_here(job: GrantedJob, outcome: str) -> bool:
    """Whether a job must run again, although the store would not bring it back by itself."""
    return outcome in GOES_BACK and not job.is_covered

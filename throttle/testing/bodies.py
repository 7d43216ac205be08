"""Runs a simulation's `body` for a job, as jobs/runtime.py runs a task's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from celery.exceptions import Reject

from throttle.jobs.current import CurrentJob, describer
from throttle.jobs.outcomes import Outcome, outcome_of_error
from throttle.jobs.overload import strained_rules
from throttle.rules.declarations import throttled_task
from throttle.rules.keys import Key
from throttle.rules.kinds import Rule, spec_of
from throttle.rules.permits import current_permits
from throttle.rules.pools import AnyOf
from throttle.rules.quotas import Quota
from throttle.rules.retry_after import RetryAfter
from throttle.store.permits import follow_job, settle_job
from throttle.store.poll import Pause, Release, Session
from throttle.store.wire.causes import cause_of, error_text
from throttle.store.wire.failures import Failure
from throttle.store.wire.jobs import Job


class SimulatedJob:
    """Its body runs as it starts. What that has to say reaches the store when the job ends."""

    def __init__(self, task: Any, job: Job, session: Session) -> None:
        throttled = throttled_task(task)
        self._rules = throttled.rules if throttled else []
        self._task, self._job, self._session = task, job, session
        self._reports: list[Callable[[], object]] = []
        self._error: Exception | None = None

    def run(self, calls: Iterable[Callable[[], object]]) -> None:
        """A batch has a call for each job. A failed assertion is the test's, and not the job's."""
        permits, described = current_permits.set((self,)), describer.set(self._describe)
        try:
            for call in calls:
                call()
        except Exception as error:
            self._error = error
            if isinstance(error, AssertionError):
                raise
        finally:
            current_permits.reset(permits)
            describer.reset(described)

    def end(self, runtime: float) -> Release:
        for report in self._reports:
            report()
        token, error = self._job.token, self._error
        if isinstance(error, RetryAfter):
            return Release(token, Outcome.DEFERRED, self._pause(error))
        outcome, failure = Outcome.SUCCEEDED, None
        if error:
            outcome = outcome_of_error(type(error))
        if isinstance(error, Reject) and not (self._task.acks_late and error.requeue):
            outcome, failure = Outcome.FAILED, Failure("rejected", error_text(error))
        elif error and outcome is Outcome.FAILED:
            failure = Failure("failed", error_text(error))
        return Release(token, outcome, None, strained_rules(self._rules, error, runtime), failure)

    def _pause(self, request: RetryAfter) -> Pause:
        return Pause(
            request._seconds(self._job.returns),
            request._names(self._name_of),
            request.delay is None,
            request.keep_place,
            request.max_deliveries,
            request.give_up_after,
            cause_of(request),
        )

    def _describe(self) -> CurrentJob | None:
        job, names = self._job, tuple(dict(self._rules))
        return CurrentJob(job.waited, dict(job.keys), job.returns + 1, names) if names else None

    def _name_of(self, rule: Rule) -> str | None:
        return rule.name or next((name for name, own in self._rules if own == rule), None)

    def key_from(self, pool: AnyOf) -> Key:
        names = (name for name, rule in self._rules if spec_of(rule).pool == pool)
        return next((self._job.keys[name] for name in names if name in self._job.keys), None)

    def settle(self, rule: Rule, cost: float) -> bool:
        return self._report(settle_job, rule, cost)

    def follow(self, rule: Rule, quotas: Sequence[Quota]) -> bool:
        return self._report(follow_job, rule, quotas)

    def _report(self, call: Callable[..., object], rule: Rule, value: object) -> bool:
        session, name = self._session, self._name_of(rule)
        if name:
            self._reports.append(
                partial(call, session.store, session.id, self._job.token, name, value)
            )
        return bool(name)

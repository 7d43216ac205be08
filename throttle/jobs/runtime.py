"""What runs in the pool, around a job's body: its permit, `settle`, `follow` and `RetryAfter`."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NoReturn
from weakref import WeakSet

from celery import current_app
from celery.exceptions import Ignore, Reject, Retry
from celery.signals import before_task_publish

from throttle.errors import StoreUnavailable
from throttle.jobs import progress
from throttle.jobs.batches import arguments_in_batch, halve_retry, hidden_with_batch
from throttle.jobs.checkpoints import JobCheckpoint, resumable
from throttle.jobs.current import CurrentJob, describer
from throttle.jobs.grants import Grant, regrant, store_of
from throttle.jobs.outcomes import Feedback, Outcome, outcome_of_error
from throttle.jobs.overload import strained_rules
from throttle.jobs.refusals import refused_inside, same_limiter
from throttle.jobs.reports import Reports
from throttle.jobs.retries import announce_retry
from throttle.rules.declarations import (
    ATTRIBUTE,
    Declaration,
    ThrottledTask,
    declaration_of,
    throttled_task,
)
from throttle.rules.demands import Demand, with_key_of
from throttle.rules.keys import Key
from throttle.rules.kinds import Rule, spec_of
from throttle.rules.permits import Permit, current_permits
from throttle.rules.pools import AnyOf
from throttle.rules.quotas import Quota
from throttle.rules.retry_after import RetryAfter
from throttle.rules.texts import printable
from throttle.store.admin.hiding import name_limiters
from throttle.store.connection.script import Store
from throttle.store.permits import follow_job, settle_job
from throttle.store.poll import Pause
from throttle.store.spends import Lease, save_checkpoint, share_of
from throttle.store.wire.causes import cause_of, job_has_secrets

logger = logging.getLogger("throttle")
LONG_PAUSE = 3600.0
declarations: WeakSet[Declaration] = WeakSet()  # All that this process has made.


class GoesBack(BaseException):
    """`spend` stops its job. It is no Exception, or an SDK would wrap it and try again."""


class RunningJob:
    def __init__(self, task: Any, grant: Grant) -> None:
        self.task = task
        self.task_name = grant.task
        self.grant = grant
        self.has_begun = False
        self.is_in_hook = self.is_in_body = False
        self.wrappers = 0  # How many it is in: its task's `__call__`, and the decorators above.
        self.has_ended = (
            False  # A thread or a coroutine may outlive it, with a copy of its context.
        )
        self.request: Any = None  # Once it has begun. A call that it makes has another.
        self.reports: Reports | None = None
        self.back: Outcome | None = None
        self.pause: Pause | None = None
        self.strained: tuple[str, ...] = ()
        self.began_at = 0.0  # Its body.
        # What `spend` keeps. See client/spending.py.
        self.spent: dict[str, Permit] = {}  # By rule: the latest.
        self.spent_at = 0.0
        self.calls = 0  # How many permits its code has taken, for calls that were not refused.
        self.leaving: Pause | None = None  # Once it has raised GoesBack.
        self._checkpoint: JobCheckpoint | None = None

    @cached_property
    def _throttled(self) -> ThrottledTask | None:
        """None for a job that was held before its task lost its decorator."""
        return throttled_task(self.task)

    @property
    def _rules(self) -> list[tuple[str, Rule]]:
        return self._throttled.rules if self._throttled else []

    def describe(self) -> CurrentJob | None:
        grant, names = self.grant, tuple(dict(self._rules))
        return (
            CurrentJob(grant.waited, dict(grant.keys), grant.returns + 1, names) if names else None
        )

    def is_own_call(self, declaration: Declaration) -> bool:
        """Whether a call of this throttled function is the job itself, and not one made by it."""
        is_own = getattr(self.task.run, ATTRIBUTE, None) is declaration
        is_inside = self.is_in_hook or self.is_in_body
        is_over = self.has_ended or (self.has_begun and not self.wrappers)  # As in `on_success`.
        return is_own and not (is_inside or is_over or self.task.request.is_eager)

    @contextmanager
    def in_hook(self) -> Iterator[None]:
        self.is_in_hook = True
        try:
            yield
        finally:
            self.is_in_hook = False
            if self.reports:
                self.reports.flush()

    def defer(self, request: RetryAfter) -> None:
        self.back, self.pause = Outcome.DEFERRED, self.pause_for(request)
        progress.note_ended(self.grant.cell, self.back)

    def is_own_retry(self, fields: Mapping[str, Any]) -> bool:
        """Whether a message with these fields is the job itself, sent again."""
        request = self.request or self.task.request
        return bool(fields.get("retries")) and fields.get("id") == request.id

    @property
    def stale_at(self) -> float:
        return self.grant.stale_at

    def has_fresh_permits(self) -> bool:
        """Ask for stale permits again. If that fails, the job goes back."""
        if time.monotonic() > self.stale_at:
            fresh = regrant(store_of(self.task.app, self.grant), self.grant)
            self.grant, self.back = fresh or self.grant, None if fresh else Outcome.UNUSED
        return not self.back

    def name_of(self, rule: Rule) -> str | None:
        """Return the name under which this job knows a rule."""
        return rule.name or next((name for name, own in self._rules if own == rule), None)

    def own_name(self, rule: Rule) -> str | None:
        """Return a rule's name, if it is one of this job's and the job has not ended."""
        name = self.name_of(rule)
        return name if name in dict(self._rules) and not self.has_ended else None

    def share(self, names: set[str]) -> tuple[Store, bytes | None]:
        """Return where its permits of these rules are, and their part of its grant."""
        store = store_of(self.task.app, self.grant)
        return store, share_of(store, Lease(self.grant.worker, self.grant.token), names)

    @property
    def checkpoint(self) -> JobCheckpoint | None:
        request = self.request or self.task.request
        if request.id and not self._checkpoint:
            lease = Lease(self.grant.worker, self.grant.token)
            self._checkpoint = JobCheckpoint(
                request,
                lambda text: self._report(
                    "save a checkpoint", lambda store: save_checkpoint(store, lease, text)
                ),
            )
        return None if self.has_ended else self._checkpoint

    @property
    def new_checkpoint(self) -> str | None:
        own = self._checkpoint
        return own.text if own and own.is_new else None

    @property
    def can_go_back(self) -> bool:
        """Whether it can be stopped without repeating a call that it has not allowed for."""
        own = self.checkpoint
        return self.is_in_body and (self.calls == 0 or bool(own and own.text))

    def observe(self, error: BaseException | None, seconds: float) -> None:
        """Note which adaptive rules the body's end is a sign of overload for."""
        self.strained = tuple({*self.strained, *strained_rules(self._rules, error, seconds)})

    def pause_for(self, request: RetryAfter, since: str = "it raised RetryAfter") -> Pause:
        """Return how it is to go back after a refusal, and log that."""
        returns = 0 if self.new_checkpoint else self.grant.returns + self.grant.refusals
        seconds, names = request._seconds(returns), request._names(self.name_of)
        inner = refused_inside(request, self.began_at)
        if inner and names is None:
            names = [own.name for own in self.demands if any(same_limiter(own, x) for x in inner)]
        headers = hidden_with_batch(vars(self.request or self.task.request))
        is_guess = request.delay is None
        pause = Pause(
            seconds,
            names,
            is_guess,
            request.keep_place,
            request.max_deliveries,
            request.give_up_after,
            cause_of(request, job_has_secrets(self._rules, headers)),
        )
        own, keys = list(dict(self._rules)), self.grant.keys
        pooled = [(name, rule) for name, rule in self._rules if spec_of(rule).pool and name in keys]
        adaptive = [name for name, rule in pooled or self._rules if spec_of(rule).adapt]
        if names is None and (adaptive or pooled):  # The store chooses in the same way.
            names = [name for name in adaptive if name in keys] or adaptive or list(dict(pooled))
        chosen = [name for name in own if names is None or name in names]
        touched = name_limiters(store_of(self.task.app, self.grant), chosen, keys)
        cause = request.__cause__ or request.__context__
        logger.log(
            logging.WARNING if seconds > LONG_PAUSE else logging.INFO,
            "Task %s[%s] waits %s%g s under %s, since %s%s%s.",
            self.task.name,
            (self.request or self.task.request).id,
            "up to " if is_guess and adaptive else "",
            seconds,
            ", ".join(touched or [printable(each.name) for each in inner]) or "no rule",
            since,
            " with no delay" if is_guess else "",
            f" on {type(cause).__name__}" if cause else "",
        )
        if not (touched or inner):
            logger.warning(
                "RetryAfter(rule=...) names no rule of %s, so only this job waits. Choose from: %s",
                self.task.name,
                printable(", ".join(own)),
            )
        return pause

    def holds(self, demand: Demand) -> bool:
        return not self.has_ended and any(same_limiter(demand, own) for own in self.demands)

    @cached_property
    def demands(self) -> list[Demand]:
        """The body may have changed its arguments by now, so the keys are the grant's."""
        keys, names = self.grant.keys, [name for name, _ in self._rules]
        return [
            x._replace(key=keys.get(x.name, x.key)) if x.key and names.count(x.name) == 1 else x
            for x in self._for_whole_batch(self.demands_at(None))
        ]

    def _for_whole_batch(self, demands: list[Demand]) -> list[Demand]:
        """Its body is that of its batch, so a rule with a cost is asked for the sum."""
        sums: dict[Rule, float] = {}
        if self._throttled and any(spec_of(each.rule).has_cost for each in demands):
            for arguments in arguments_in_batch():
                costs = {x.rule: x.cost for x in self._throttled.examine(*arguments)[0]}
                sums |= {x: sums.get(x, 0) + costs[x] for x in costs if spec_of(x).has_cost}
        sums = {x: float(f"{y:.12g}") if y % 1 else y for x, y in sums.items()}  # As in the store.
        return [each._replace(cost=sums.get(each.rule, each.cost)) for each in demands]

    def demands_at(self, cost: float | None) -> list[Demand]:
        """Return its demands as they would be if each rule had this cost."""
        if not self._throttled:
            return []
        request = self.request or self.task.request
        demands = self._throttled.examine(request.args, request.kwargs, vars(request), cost)[0]
        return with_key_of(self, demands)

    def key_from(self, pool: AnyOf) -> Key:
        names = (name for name, rule in self._rules if spec_of(rule).pool == pool)
        return next((self.grant.keys[name] for name in names if name in self.grant.keys), None)

    def settle(self, rule: Rule, cost: float) -> bool:
        if (spent := self.spent.get(self.name_of(rule) or "")) and spent.settle(rule, cost):
            return True
        return self._tell_store("settle", settle_job, rule, cost)

    def follow(self, rule: Rule, quotas: Sequence[Quota]) -> bool:
        if (spent := self.spent.get(self.name_of(rule) or "")) and spent.follow(rule, quotas):
            return True
        return self._tell_store("follow", follow_job, rule, quotas)

    def _tell_store(self, verb: str, call: Callable[..., object], rule: Rule, *values: Any) -> bool:
        name, grant = self.name_of(rule), self.grant
        if name:
            self._report(
                f"{verb} {printable(name)}",
                lambda store: call(store, grant.worker, grant.token, name, *values),
            )
        return bool(name)

    def _report(self, action: str, call: Callable[[Store], object]) -> None:
        def report() -> None:
            try:
                call(store_of(self.task.app, self.grant))
            except StoreUnavailable as error:
                logger.warning("Could not %s: %s", action, error)

        self.reports = self.reports or Reports()
        self.reports.send(report)


_running: ContextVar[RunningJob | None] = ContextVar("throttle_job", default=None)


def run_job(fields: tuple[Any, ...], trace: Callable[..., Any], *args: Any) -> Any:
    """Run Celery's tracer, unless the job's permits have gone stale and cannot be renewed."""
    grant = Grant(*fields)
    job = RunningJob(current_app.tasks[grant.task], grant)
    progress.note_taken(grant.cell)
    if not _may_begin(job):
        progress.note_ended(grant.cell, Outcome.UNUSED)
        return Feedback(Outcome.UNUSED)
    running, permits = _running.set(job), current_permits.set((job,))
    described, resumed = describer.set(job.describe), resumable.set(job)
    try:
        result = trace(*args)
    finally:
        job.has_ended = True
        _running.reset(running)
        current_permits.reset(permits)
        describer.reset(described)
        resumable.reset(resumed)
    if job.back:
        pause = job.pause and job.pause._replace(checkpoint=job.new_checkpoint)
        return Feedback(job.back, None, pause, job.strained)
    if not job.has_begun:  # As when `before_start` fails.
        progress.note_ended(grant.cell, Outcome.FAILED)
    return Feedback(None, result, None, job.strained) if job.strained else result


def _may_begin(job: RunningJob) -> bool:
    """Celery may have acked the job, and would record nothing for an error outside its tracer."""
    try:
        return time.monotonic() <= job.grant.accept_by and job.has_fresh_permits()
    except Exception:
        logger.exception("A job of %s could not renew its permits, and goes back.", job.grant.task)
        return False


def own_job(declaration: Declaration) -> RunningJob | None:
    """Return the running job, if a call of this throttled function is that job itself."""
    job = _running.get()
    return job if job and job.is_own_call(declaration) else None


def give_back() -> NoReturn:
    """Stop the running job before its body, and have it go back as one that never began."""
    if job := _running.get():
        job.back = Outcome.UNUSED
    raise Ignore


def _before_publish(body: Any, headers: dict[str, Any], **_: Any) -> None:
    if job := _running.get():
        fields = body if isinstance(body, Mapping) else headers  # Protocol 1 has them in the body.
        if is_retry := job.is_own_retry(fields):
            announce_retry(job.task, job.grant, fields)
            halve_retry(headers)
        if job.checkpoint:
            job.checkpoint.pass_on(headers, is_retry)


before_task_publish.connect(_before_publish, weak=False, dispatch_uid="throttle.retry")


def run_body(
    job: RunningJob, declaration: Declaration, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Call a job's function under its permits."""
    # Celery records nothing for Ignore, and `autoretry_for` lets it pass.
    if not (job.has_begun or job.has_fresh_permits()):
        progress.note_ended(job.grant.cell, Outcome.UNUSED)
        raise Ignore
    job.has_begun = job.is_in_body = True
    job.request = job.request or job.task.request
    progress.note_taken(job.grant.cell)  # A decorator may call the function a second time.
    began_at = job.began_at = time.monotonic()
    raised = None
    try:
        return _call(job, function, args, kwargs)
    except RetryAfter as request:
        job.defer(request)
        raise Ignore from request
    except BaseException as error:
        raised = error
        raise
    finally:
        job.is_in_body = False
        if job.reports:
            job.reports.flush()
        if any(spec_of(rule).adapt for rule in (declaration_of(job.task) or declaration).rules):
            job.observe(raised, time.monotonic() - max(began_at, job.spent_at))
        progress.note_ended(job.grant.cell, job.back or _outcome_of_body(job.task, raised))
        del raised  # Its traceback has this frame.


def _call(job: RunningJob, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A job that `spend` has stopped goes back, even if its code has caught or wrapped that."""
    try:
        result = function(*args, **kwargs)
        if not job.leaving:
            return result
    except (RetryAfter, Retry, SystemExit, KeyboardInterrupt):  # Each ends it in its own way.
        raise
    except BaseException:
        if not job.leaving:
            raise
    job.back, job.pause = Outcome.DEFERRED, job.leaving
    raise Ignore


def count_calls(change: int) -> None:
    """Note that the running job's code has taken permits for a call, or that one was refused."""
    if job := _running.get():
        job.calls += change


def _outcome_of_body(task: Any, error: BaseException | None) -> Outcome:
    if error is None:
        return Outcome.SUCCEEDED
    if isinstance(error, Reject) and not (task.acks_late and error.requeue):
        return Outcome.FAILED
    return outcome_of_error(type(error))

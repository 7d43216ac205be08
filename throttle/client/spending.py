"""`rule.spend`: permits for one more call of a job or an `acquire` block, which is their *holder*.

A spend is a caller like any other. It differs in two ways: the holder's own permit pays for the
first, and a job that can go on later goes back to its line in place of a long wait.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from throttle.client.acquire import Acquisition, Callers
from throttle.client.direct_calls import callers_of, current_site
from throttle.errors import InvalidJob, InvalidRule, RateLimited, StoreUnavailable, ThrottleError
from throttle.jobs import progress
from throttle.jobs.batches import arguments_in_batch
from throttle.jobs.reports import Reports
from throttle.jobs.runtime import GoesBack, RunningJob
from throttle.rules.demands import Demand
from throttle.rules.kinds import Concurrency, Rule, spec_of, to_cost
from throttle.rules.permits import current_permits, tell_listeners
from throttle.rules.quantities import Duration, parse_timeout
from throttle.rules.retry_after import RetryAfter
from throttle.store.permits import Caller
from throttle.store.poll import Pause
from throttle.store.wire.causes import error_text

logger = logging.getLogger("throttle")
Holder = RunningJob | Acquisition
TURN = 1.0  # For how long a job that saves checkpoints keeps its slot.


def spend(rule: Rule, cost: float | None, timeout: Duration | None) -> None:
    if isinstance(rule, Concurrency):
        raise InvalidRule(f"{rule!r} has no rate to spend. Call spend() on a rate rule.")
    patience = parse_timeout(timeout)
    try:
        cost = None if cost is None else to_cost(cost)
    except ValueError as error:
        raise InvalidJob(f"Cannot spend {rule!r}: {error}.") from None
    tell_listeners("spend", rule, cost)
    if holder := holder_of(rule):
        Spend(callers_for(holder), {rule: holder}, [], cost, patience).take()
    elif current_site():
        raise InvalidRule(
            f"spend() found no running job or acquire block that has {rule!r}. Add the rule to "
            "the task's @throttled. A thread that the job starts needs a copy of its context."
        )


def holder_of(rule: Rule) -> Holder | None:
    """Return the innermost block that has this rule, or else the running job if it does."""
    for each in reversed(current_permits.get()):
        if isinstance(each, Holder) and not isinstance(each, Spend) and each.own_name(rule):
            return each
    return None


def callers_for(holder: Holder) -> Callers:
    return callers_of(holder.task.app) if isinstance(holder, RunningJob) else holder.callers


class _TurnIsOver(ThrottleError):
    pass


class Spend(Acquisition):
    """The permits for one call: of rules that are `held`, and of `others` as `acquire` takes them.

    It has no block, so its call counts as a success once its holder spends again.
    """

    def __init__(
        self,
        callers: Callers,
        held: dict[Rule, Holder],
        others: list[Demand],
        cost: float | None,
        timeout: float,
    ) -> None:
        self._holders = {str(holder.own_name(rule)): holder for rule, holder in held.items()}
        self._names = {rule: holder.own_name(rule) for rule, holder in held.items()}
        self._others = others
        self._job = next((each for each in held.values() if isinstance(each, RunningJob)), None)
        self._is_concluded = False
        holder = next(iter(held.values()), None)
        demands = [each for rule in held for each in _demands_of(held[rule], rule, cost)]
        super().__init__(
            callers,
            [each.rule for each in others],
            demands + others,
            timeout,
            isinstance(holder, Acquisition) and holder.is_urgent,
            holder.task_name if holder else None,
        )
        self.holder = holder
        if holder:  # It flushes them when it ends.
            self.reports = holder.reports = holder.reports or Reports()

    def holds(self, demand: Demand) -> bool:
        return False

    def _name_of(self, rule: Rule) -> str | None:
        if rule.name in self._holders:
            return rule.name
        return self._names.get(rule) or super()._name_of(rule)

    # Taking the permits.

    def take(self) -> None:
        with self._or_going_back():
            super().take()

    async def take_async(self) -> None:
        with self._or_going_back():
            await super().take_async()

    def _visits(self, caller: Caller) -> Iterator[float | None]:
        earlier = {
            name: holder.spent.setdefault(name, self) for name, holder in self._holders.items()
        }
        for each in earlier.values():
            if isinstance(each, Spend) and each is not self:
                each.conclude(None)
        firsts = [name for name, each in earlier.items() if each is self]
        if self._is_leaving or (not firsts and self._must_give_way(0)):
            raise _TurnIsOver
        if self._use_own_permits(caller, firsts):
            yield None  # If they have gone stale, the next visit refunds them and asks again.
        if not self._others:
            caller.keep_sizes()
        for wait in super()._visits(caller):
            if self._is_leaving or (
                wait is not None and self._must_give_way(max(wait, caller.retry_after or 0))
            ):
                caller.give_up()
                raise _TurnIsOver
            yield wait

    def _use_own_permits(self, caller: Caller, names: list[str]) -> bool:
        """Give the caller its holder's permits of these rules. Return whether they are enough."""
        if not isinstance(holder := self.holder, Holder):
            return False
        own = [each for each in holder.demands if each.name in names]
        if own:
            caller.store, caller.grant = holder.share({each.name for each in own})
            self.stale_at = holder.stale_at
        return caller.grant is not None and all(each in own for each in self.demands)

    def _keep(self, caller: Caller) -> None:
        """`settle` and `follow` find it in this context, and from any other through its holder."""
        super()._keep(caller)
        for name, holder in self._holders.items():
            holder.spent[name] = self
        if self._job:
            self._job.spent_at = time.monotonic()
        if self.holder:
            kept = (x for x in current_permits.get() if not self._replaces(x))
            current_permits.set((*kept, self))

    def _replaces(self, other: object) -> bool:
        return isinstance(other, Spend) and other._holders == self._holders

    # Going back to the line.

    @property
    def _is_leaving(self) -> bool:
        """Whether its job has been stopped already, and has code that goes on."""
        return bool(self._job and self._job.leaving and self._job.is_in_body)

    def _must_give_way(self, wait: float) -> bool:
        job = self._job
        if not (job and job.can_go_back):
            return False
        if progress.is_shutting_down():
            return bool(job.new_checkpoint) or wait > 0
        return bool(job.new_checkpoint) and time.monotonic() + wait > job.began_at + TURN

    @contextmanager
    def _or_going_back(self) -> Iterator[None]:
        try:
            yield
        except (_TurnIsOver, RateLimited, StoreUnavailable) as error:
            job = self._job
            if not (job and (job.can_go_back or isinstance(error, _TurnIsOver))):
                raise
            job.leaving = job.leaving or self._return(job, error)
            raise GoesBack from None
        except InvalidJob as error:  # Its line finds a key or a size that fits, or fails it.
            job = self._job_that_may_leave_key() or self._job_whose_batch_may_shrink()
            if not (job and {x.name for x in self.demands} <= {x.name for x in job.demands}):
                raise
            job.leaving = job.leaving or self._return(job, error)
            raise GoesBack from None

    def _job_that_may_leave_key(self) -> RunningJob | None:
        """Return its job, if that can go back and so get another key of the pool that it spends."""
        job = self._job
        own = (each for each in self.demands if self._holders.get(each.name) is job)
        return job if job and job.can_go_back and any(spec_of(x.rule).pool for x in own) else None

    def _job_whose_batch_may_shrink(self) -> RunningJob | None:
        job = self._job
        return job if job and job.can_go_back and len(arguments_in_batch()) > 1 else None

    def leave_key(self, refusal: RetryAfter) -> None:
        """A job that its key has refused goes back if it can, since another may have room."""
        if job := self._job_that_may_leave_key():
            job.leaving = job.leaving or job.pause_for(refusal, "a request was refused")
            raise GoesBack

    def _return(self, job: RunningJob, error: ThrottleError) -> Pause:
        """It pauses no rule. The job waits in its line for what it has asked for.

        It waits alone for what its line cannot: a rule that it lacks.
        """
        own = {each.name for each in job.demands}
        costs: dict[str, float] = {}
        seconds = 0.0
        for each in (*job.demands, *self.demands):
            if each.name in own:
                costs[each.name] = max(each.cost, costs.get(each.name, 0))
            elif isinstance(error, RateLimited) and error.rule == each.name:
                seconds = error.retry_after or TURN
        if isinstance(error, _TurnIsOver):
            return Pause(0, [], cause="spend", costs=costs)
        logger.info("Task %s[%s] goes back to its line: %s", job.task_name, job.request.id, error)
        return Pause(seconds, [], cause=error_text(error), costs=costs)

    # Saying how the call went.

    @property
    def must_be_given_back(self) -> bool:
        return bool(self._caller and self._caller.leased)

    def conclude(self, error: BaseException | None) -> None:
        if tell := self.conclusion(error):
            tell()

    def conclusion(self, error: BaseException | None) -> Callable[[], None] | None:
        """Return what the store must be told of the call's end, if anything."""
        if not self._caller or (self._is_concluded and not error):
            return None
        self._is_concluded = True
        return self._ending(self._caller, error)

    def answered(self) -> Callable[[], None] | None:
        """The call has succeeded. A holder says so itself, when it ends or spends again."""
        if self._others:
            return self.conclusion(None)
        self._pause(None)  # That ends a run of refusals.
        return None

    def abandon(self) -> None:
        """Let its lease run out. Unlike a call to the store, this is safe in a finalizer."""
        if self._caller:
            self.callers.forget(self._caller)


def _demands_of(holder: Holder, rule: Rule, cost: float | None) -> Sequence[Demand]:
    """Return what one more call asks of a rule, under the holder's key."""
    if cost == 0:
        return []
    name = holder.own_name(rule)
    found = [each for each in holder.demands if each.name == name]
    if cost is not None:  # A rule that has cost the holder nothing has no key yet.
        found = found or [each for each in holder.demands_at(cost) if each.name == name]
        found = [each._replace(cost=cost) for each in found]
    # One name may stand twice under different keys, such as sender and receiver.
    return [each for each in found if each.rule == rule] or found

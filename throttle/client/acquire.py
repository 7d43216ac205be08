"""`Throttler.acquire`: spending rules outside a job."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import inf
from typing import Any

from throttle.client.renewal import Renewal
from throttle.errors import InvalidRule, RateLimited, StoreUnavailable, ThrottleError
from throttle.jobs.overload import strained_rules
from throttle.jobs.refusals import chosen_by_default, note_refused, refused_inside, same_limiter
from throttle.jobs.reports import Reports
from throttle.jobs.runtime import RunningJob, count_calls
from throttle.rules.demands import Demand, with_key, with_key_of
from throttle.rules.keys import Key
from throttle.rules.kinds import Concurrency, Rule, spec_of
from throttle.rules.permits import Permit, current_permits
from throttle.rules.pools import AnyOf
from throttle.rules.quotas import Quota
from throttle.rules.retry_after import RetryAfter
from throttle.shards.routing import Router
from throttle.store.connection.linker import CATCH_UP
from throttle.store.connection.script import Relocated, Store
from throttle.store.permits import Caller, Position
from throttle.store.poll import Pause
from throttle.store.spends import share_of
from throttle.store.wire.causes import cause_of, has_hidden_keys

logger = logging.getLogger("throttle")

GRACE = 0.25  # How long what is saved for a waiting caller outlasts its next visit, at the least.
MOST_REMEMBERED = 10_000
SHORTEST_ALLOWANCE = 0.02  # By how much a grant may be later than usual, as for a job.
MOVE_PATIENCE, MOVE_POLL = 2.0, 0.1  # Even a caller with no timeout waits for a quick move.


class Callers:
    """What a process's callers share: their leases' renewal, refusals in a row, and round trips."""

    now: Callable[[], float] = staticmethod(time.monotonic)  # A simulation has its own.
    sleep: Callable[[float], None] = staticmethod(time.sleep)

    def __init__(self, router: Router, lease: float, host: str) -> None:
        self.router = router
        self.lease = lease
        self.host = host
        self.refusals: dict[object, tuple[int, float]] = {}  # How many, and when the last was.
        self.round_trips: dict[Store, deque[float]] = defaultdict(lambda: deque([0.0], maxlen=3))
        self._renewals: dict[Store, Renewal] = {}

    def store_for(self, demands: list[Demand]) -> Store:
        return self.router.for_caller(demands)

    def keep_alive(self, caller: Caller) -> None:
        if caller.store not in self._renewals:
            self._renewals.setdefault(caller.store, Renewal(caller.store, self.lease))
        self._renewals[caller.store].add(caller.id)

    def forget(self, caller: Caller) -> None:
        if renewal := self._renewals.get(caller.store):
            renewal.discard(caller.id)


class Acquisition:
    """The context manager that `Throttler.acquire` returns. Each one serves one block at a time."""

    def __init__(
        self,
        callers: Callers,
        rules: Sequence[Rule],
        demands: list[Demand],
        timeout: float,
        urgent: bool,
        task: str | None = None,
        demands_at: Callable[[float], list[Demand]] = lambda _: [],
    ) -> None:
        self.callers = callers
        self._rules = rules
        self.demands = demands  # A rule that costs 0 has none.
        self._as_asked = demands  # Without the key that a pool gives the block.
        self._timeout = timeout
        self.is_urgent = urgent
        self.task_name = task  # Whose pauses hold it too.
        self._demands_at = demands_at
        self.spent: dict[str, Permit] = {}  # By rule: its latest `spend`.
        self.holder: object = self  # With which it ends.
        self._grace = GRACE
        self._position: Position | None = None
        self._caller: Caller | None = None
        self.reports: Reports | None = None
        self.stale_at = inf
        self._began = self._entered_at = 0.0  # By the callers' clock, and by the real one.

    def holds(self, demand: Demand) -> bool:
        return bool(self._caller) and any(same_limiter(demand, own) for own in self.demands)

    def own_name(self, rule: Rule) -> str | None:
        """Return a rule's name, if it is one of this block's and the block is open."""
        return self._name_of(rule) if self._caller else None

    def share(self, names: set[str]) -> tuple[Store, bytes | None]:
        """Return where its permits of these rules are, and their part of its grant."""
        assert self._caller
        store, grant = self._caller.store, self._caller.grant
        return store, grant and share_of(store, grant, names)

    def key_from(self, pool: AnyOf) -> Key:
        return next((each.key for each in self.demands if spec_of(each.rule).pool == pool), None)

    def demands_at(self, cost: float) -> list[Demand]:
        """Return its demands as they would be if each rule had this cost."""
        return with_key_of(self, self._demands_at(cost))

    def _name_of(self, rule: Rule) -> str | None:
        """Return a rule's name, if it is one of this block's."""
        return rule.name if any(own.name == rule.name for own in self._rules) else None

    def _new_caller(self) -> Caller:
        if self._caller:
            raise InvalidRule("This acquire() is in use. Call acquire() once for each block.")
        self.demands = self._as_asked
        for demand in self.demands:
            if is_held(demand):
                raise InvalidRule(
                    f"{demand.name} is a Concurrency limit that this code already holds, and "
                    "waiting for it again could wait for ever. Acquire it once."
                )
        callers = self.callers
        main = callers.router.stores.main  # Finding its own may take a call, so `_visits` does.
        return Caller(
            main,
            self.demands,
            callers.lease,
            self.is_urgent,
            callers.host,
            self.task_name,
            self._position,
        )

    def _visits(self, caller: Caller) -> Iterator[float | None]:
        """Ask the store at each step. Yield how long to sleep before the next, or None for a grant.

        A grant that is used late would bunch with the next one. A step after it asks again.
        """
        now, demands = self.callers.now, self.demands
        began, grace, allowance = now(), self._grace, self._allowance()
        deadline = began + self._timeout
        if demands:
            caller.store = self.callers.store_for(demands)
        while demands or self.task_name:
            round_trips = self.callers.round_trips[caller.store]
            usual, asked_at = min(round_trips.copy()), now()
            try:
                wait = caller.ask(deadline - asked_at, grace)
            except Relocated as error:
                if asked_at > max(deadline, began + MOVE_PATIENCE):
                    raise RateLimited(str(error), demands[0].name) from None
                tried = caller.store
                caller.store = self.callers.router.after_closed(demands, tried)
                yield MOVE_POLL if caller.store is tried else 0.0
                continue
            round_trips.append(took := now() - asked_at)
            grace = self._grace + 2 * took
            if wait is None:
                self.stale_at = asked_at + usual + allowance
                allowance *= 2  # So that even an overloaded machine starts at last.
                yield None
            else:
                yield max(0.0, min(wait, deadline - now()))
        yield None

    def _allowance(self) -> float:
        allowance = self.callers.lease / 2
        for demand in self.demands:
            limit = spec_of(demand.rule).limit
            if limit.period:
                allowance = min(allowance, max(limit.margin - CATCH_UP, SHORTEST_ALLOWANCE))
        return allowance

    def _is_late(self) -> bool:
        return self.callers.now() > self.stale_at

    def _sleep(self, caller: Caller, seconds: float) -> None:
        self.callers.sleep(seconds)

    def _keep(self, caller: Caller) -> None:
        self._caller, self._began = caller, self.callers.now()
        self._entered_at = time.monotonic()
        if caller.chosen is not None:
            self.demands = with_key(self.demands, caller.chosen)
        if caller.leased:
            self.callers.keep_alive(caller)
        count_calls(1)

    def take(self) -> None:
        """Wait for the permits."""
        caller = self._new_caller()
        visits = self._visits(caller)
        try:
            while (wait := next(visits)) is not None or self._is_late():
                if wait is not None:
                    self._sleep(caller, wait)
        except ThrottleError:
            raise
        except BaseException:
            _quietly(caller.give_up)
            raise
        self._keep(caller)

    async def take_async(self) -> None:
        caller = self._new_caller()
        visits = self._visits(caller)
        while True:
            visit = asyncio.ensure_future(asyncio.to_thread(next, visits, None))
            try:
                wait = await asyncio.shield(visit)
                if wait is not None:
                    await asyncio.sleep(wait)
                elif not self._is_late():
                    return self._keep(caller)
            except asyncio.CancelledError:
                await asyncio.shield(_give_up_after(visit, caller))
                raise

    def __enter__(self) -> None:
        self.take()
        current_permits.set((*current_permits.get(), self))

    async def __aenter__(self) -> None:
        await self.take_async()
        current_permits.set((*current_permits.get(), self))

    def _leave(self, error: BaseException | None) -> Callable[[], None] | None:
        caller, self._caller, self.spent = self._caller, None, {}
        assert caller
        kept = (x for x in current_permits.get() if getattr(x, "holder", None) is not self)
        current_permits.set(tuple(kept))
        return self._ending(caller, error)

    def _ending(self, caller: Caller, error: BaseException | None) -> Callable[[], None] | None:
        """Return what the store must be told of how its call ended, if anything."""
        reports = self.reports
        pause = self._pause(error) if error or self.callers.refusals else None
        if not (pause or caller.must_finish):
            return reports.flush if reports else None
        rules = [(demand.name, demand.rule) for demand in self.demands]
        strained = strained_rules(rules, error, self.callers.now() - self._began)

        def tell() -> None:
            if reports:
                reports.flush()
            self.callers.forget(caller)
            _quietly(lambda: caller.finish(pause, strained, succeeded=error is None))

        return tell

    def _pause(self, error: BaseException | None) -> Pause | None:
        limiters = tuple((demand.name, demand.key) for demand in self.demands)
        if not (limiters and isinstance(error, RetryAfter)):
            self.callers.refusals.pop(limiters, None)
            return None
        names = error._names(lambda rule: rule.name or self._name_of(rule))
        if names is not None:
            note_refused(error, [each for each in self.demands if each.name in names])
        elif refused_inside(error, self._entered_at):
            return None
        else:
            note_refused(error, chosen := chosen_by_default(self.demands))
            if any(spec_of(each.rule).pool for each in chosen):  # A spend's grant names no pool.
                names = [each.name for each in chosen]
        seconds = error._seconds(self._count_refusal(limiters))
        cause = cause_of(error, has_hidden_keys(self.demands))
        return Pause(seconds, names, error.delay is None, error.keep_place, cause=cause)

    def _count_refusal(self, limiters: object) -> int:
        """Return how many came before it in a row. Blocks that were open together count once."""
        refusals = self.callers.refusals
        count, last_at = refusals.get(limiters, (0, -inf))
        if self._entered_at < last_at:
            return count - 1
        if len(refusals) >= MOST_REMEMBERED:
            refusals.clear()
        refusals[limiters] = count + 1, time.monotonic()
        return count

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        if tell := self._leave(error):
            tell()

    async def __aexit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        if tell := self._leave(error):
            await asyncio.shield(asyncio.to_thread(tell))

    def settle(self, rule: Rule, cost: float) -> bool:
        if (spent := self.spent.get(self._name_of(rule) or "")) and spent.settle(rule, cost):
            return True
        return self._report(rule, lambda caller, name: caller.settle(name, cost))

    def follow(self, rule: Rule, quotas: Sequence[Quota]) -> bool:
        if (spent := self.spent.get(self._name_of(rule) or "")) and spent.follow(rule, quotas):
            return True
        return self._report(rule, lambda caller, name: caller.follow(name, quotas))

    def _report(self, rule: Rule, tell: Callable[[Caller, str], None]) -> bool:
        caller, name = self._caller, self._name_of(rule)
        if not (caller and name):
            return False
        if any(demand.name == name for demand in self.demands):
            self.reports = self.reports or Reports()
            self.reports.send(lambda: _quietly(lambda: tell(caller, name)))
        return True


def is_held(demand: Demand) -> bool:
    """Whether it is for a Concurrency permit that the running code has already."""
    return isinstance(demand.rule, Concurrency) and any(
        isinstance(permit, Acquisition | RunningJob) and permit.holds(demand)
        for permit in current_permits.get()
    )


async def _give_up_after(visit: asyncio.Future[Any], caller: Caller) -> None:
    """A visit that is under way cannot be stopped, and may yet be granted."""
    with suppress(ThrottleError):
        await visit
    await asyncio.to_thread(_quietly, caller.give_up)


def _quietly(action: Callable[[], None]) -> None:
    """The caller's own result or error matters more than a fault of the store's."""
    try:
        action()
    except StoreUnavailable as error:
        logger.warning("%s", error)

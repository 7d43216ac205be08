"""`Throttler.acquire`: spending rules outside a job."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from throttle.client.renewal import Renewal
from throttle.client.routing import Router
from throttle.errors import InvalidRule, RateLimited, StoreUnavailable, ThrottleError
from throttle.jobs.overload import strained_rules
from throttle.jobs.runtime import RunningJob
from throttle.rules.demands import Demand
from throttle.rules.kinds import Concurrency, Rule
from throttle.rules.permits import current_permits
from throttle.rules.quotas import Quota
from throttle.rules.retry_after import RetryAfter
from throttle.store.permits import Caller
from throttle.store.script import Relocated, Store
from throttle.store.session import Pause

logger = logging.getLogger("throttle")

GRACE = 0.25  # How long what is saved for a waiting caller outlasts its next visit, at the least.
MOST_REMEMBERED = 10_000
MOVE_PATIENCE, MOVE_POLL = 2.0, 0.1  # Even a caller with no timeout waits for a quick move.


class Callers:
    """What a process's callers share: renewing their leases, and counting refusals in a row."""

    now: Callable[[], float] = staticmethod(time.monotonic)  # A simulation has its own.
    sleep: Callable[[float], None] = staticmethod(time.sleep)

    def __init__(self, router: Router, lease: float, host: str) -> None:
        self.router = router
        self.lease = lease
        self.host = host
        self.refusals: dict[object, int] = {}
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
    ) -> None:
        self._callers = callers
        self._rules = rules
        self._demands = demands  # A rule that costs 0 has none.
        self._timeout = timeout
        self._urgent = urgent
        self._caller: Caller | None = None
        self._began = 0.0

    def holds(self, demand: Demand) -> bool:
        return self._caller is not None and any(_same(demand, own) for own in self._demands)

    def _new_caller(self) -> Caller:
        if self._caller:
            raise InvalidRule("This acquire() is in use. Call acquire() once for each block.")
        for demand in self._demands:
            if isinstance(demand.rule, Concurrency) and _is_held(demand):
                raise InvalidRule(
                    f"{demand.name} is a Concurrency limit that this code already holds, and "
                    "waiting for it again could wait for ever. Acquire it once."
                )
        callers = self._callers
        main = callers.router.stores.main  # Finding its own may take a call, so `_visits` does.
        return Caller(main, self._demands, callers.lease, self._urgent, callers.host)

    def _visits(self, caller: Caller) -> Iterator[float]:
        """Ask the store at each step. Yield how long to sleep before the next."""
        now = self._callers.now
        began, grace = now(), GRACE
        deadline = began + self._timeout
        if self._demands:
            caller.store = self._callers.store_for(self._demands)
        while self._demands:
            asked_at = now()
            try:
                wait = caller.ask(deadline - asked_at, grace)
            except Relocated as error:
                if asked_at > max(deadline, began + MOVE_PATIENCE):
                    raise RateLimited(str(error), self._demands[0].name) from None
                tried = caller.store
                caller.store = self._callers.router.after_closed(self._demands, tried)
                yield MOVE_POLL if caller.store is tried else 0.0
                continue
            if wait is None:
                return
            grace = GRACE + 2 * (now() - asked_at)
            yield max(0.0, min(wait, deadline - now()))

    def _enter(self, caller: Caller) -> None:
        self._caller, self._began = caller, self._callers.now()
        if caller.leased:
            self._callers.keep_alive(caller)
        current_permits.set((*current_permits.get(), self))

    def __enter__(self) -> None:
        caller = self._new_caller()
        try:
            for wait in self._visits(caller):
                self._callers.sleep(wait)
        except ThrottleError:
            raise
        except BaseException:
            _quietly(caller.give_up)
            raise
        self._enter(caller)

    async def __aenter__(self) -> None:
        caller = self._new_caller()
        visits = self._visits(caller)
        while True:
            visit = asyncio.ensure_future(asyncio.to_thread(next, visits, None))
            try:
                wait = await asyncio.shield(visit)
                if wait is None:
                    return self._enter(caller)
                await asyncio.sleep(wait)
            except asyncio.CancelledError:
                await asyncio.shield(_give_up_after(visit, caller))
                raise

    def _leave(self, error: BaseException | None) -> Callable[[], None] | None:
        """Leave the block. Return what the store must be told, if anything."""
        caller, self._caller = self._caller, None
        assert caller
        current_permits.set(tuple(each for each in current_permits.get() if each is not self))
        pause = self._pause(error) if error or self._callers.refusals else None
        if not (pause or caller.leased or caller.is_adaptive):
            return None
        rules = [(demand.name, demand.rule) for demand in self._demands]
        strained = strained_rules(rules, error, self._callers.now() - self._began)

        def tell() -> None:
            self._callers.forget(caller)
            _quietly(lambda: caller.finish(pause, strained, succeeded=error is None))

        return tell

    def _pause(self, error: BaseException | None) -> Pause | None:
        refusals = self._callers.refusals
        limiters = tuple((demand.name, demand.key) for demand in self._demands)
        earlier = refusals.pop(limiters, 0)
        if not (limiters and isinstance(error, RetryAfter)):
            return None
        if len(refusals) >= MOST_REMEMBERED:
            refusals.clear()
        refusals[limiters] = earlier + 1
        names = error._names(lambda rule: rule.name)
        return Pause(error._seconds(earlier), names, error.delay is None, error.keep_place)

    def __exit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        if tell := self._leave(error):
            tell()

    async def __aexit__(self, _type: Any, error: BaseException | None, _traceback: Any) -> None:
        if tell := self._leave(error):
            await asyncio.shield(asyncio.to_thread(tell))

    def settle(self, rule: Rule, cost: float) -> bool:
        return self._report(rule, lambda caller, name: caller.settle(name, cost))

    def follow(self, rule: Rule, quotas: Sequence[Quota]) -> bool:
        return self._report(rule, lambda caller, name: caller.follow(name, quotas))

    def _report(self, rule: Rule, tell: Callable[[Caller, str], None]) -> bool:
        caller, name = self._caller, rule.name
        if not (caller and name and any(own.name == name for own in self._rules)):
            return False
        if any(demand.name == name for demand in self._demands):
            _quietly(lambda: tell(caller, name))
        return True


def _limiter(demand: Demand) -> tuple[object, ...]:
    return demand.name, demand.key, not demand.rule._key, demand.rule._per_host


def _same(one: Demand, other: Demand) -> bool:
    return _limiter(one) == _limiter(other)


def _is_held(demand: Demand) -> bool:
    for permit in current_permits.get():
        if isinstance(permit, Acquisition) and permit.holds(demand):
            return True
        if isinstance(permit, RunningJob) and any(_same(demand, own) for own in permit.demands()):
            return True
    return False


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

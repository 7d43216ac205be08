"""`Throttler`: the handle for producers, web processes and scripts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from functools import cached_property
from math import inf
from typing import Any, Protocol

from throttle.client import migration
from throttle.client.acquire import Acquisition, Callers
from throttle.client.acquire_demands import Costs, caller_demands
from throttle.client.enqueue.sender import reporting, send_burst
from throttle.client.enqueue.signatures import demands_of, send_reserved, task_of
from throttle.client.operations import Operations
from throttle.client.routing import Router
from throttle.errors import InvalidJob, InvalidRule
from throttle.rules.declarations import throttled_task
from throttle.rules.kinds import Rule
from throttle.rules.quantities import Duration, parse_duration, show
from throttle.settings import is_enabled
from throttle.store.partitions import home_of, shared_partition
from throttle.store.placement import key_token


class Block(AbstractContextManager[None], AbstractAsyncContextManager[None], Protocol):
    """Works with `with` and with `async with`."""


class Throttler(Operations):
    """It needs no running worker, connects on first use, and is safe across threads and forks.

    A `target` is a rule, a rule's name or a task's name. Leaving `key` out means all keys.
    """

    @cached_property
    def _router(self) -> Router:
        return Router(self._stores, self._settings.lease)

    @cached_property
    def _callers(self) -> Callers:
        return Callers(self._router, self._settings.lease, self._settings.host)

    @cached_property
    def _lowest_priority_first(self) -> bool:
        with self._app.connection_for_write() as broker:
            return bool(broker.transport.driver_type == "redis")

    def enqueue(self, signature: Any, *, timeout: Duration | None = 0) -> Any:
        """Reserve a place under `max_waiting`, send the task, and return its AsyncResult.

        Waits up to `timeout` (None: for ever) for room, then raises BacklogFull.
        """
        patience, task = read_timeout(timeout), task_of(self._app, signature, "enqueue")
        throttled = throttled_task(task)
        if throttled and self._holds_jobs():
            demands = demands_of(task, throttled, signature)
            if any(demand.rule._limit.max_waiting is not None for demand in demands):
                home, lowest_first = (
                    home_of(demands[0].rule._limit.shard),
                    self._lowest_priority_first,
                )
                store = self._router.for_jobs(shared_partition(home, map(key_token, demands)))
                return send_reserved(store, task, signature, demands, patience, lowest_first)
        return signature.apply_async()

    def enqueue_many(self, signatures: Iterable[Any], *, timeout: Duration | None = 0) -> list[str]:
        """Put jobs straight into the store, in order, and return their task ids.

        Each waits up to `timeout` (None: for ever) for room under `max_waiting`. An error has
        `accepted`, the ids that are in, and `uncertain`, those of a batch whose reply was lost.
        """
        if isinstance(signatures, Mapping | str) or not isinstance(signatures, Iterable):
            raise InvalidJob(
                "enqueue_many takes several signatures, such as (send.s(to) for to in people), "
                f"not {show(signatures)}."
            )
        patience = read_timeout(timeout)
        with reporting() as progress:
            if self._holds_jobs():
                send_burst(self._app, self._router, signatures, patience, progress)
            else:
                for signature in signatures:
                    progress.accepted.append(self.enqueue(signature).id)
        return progress.accepted

    def migrate(self, *, dry_run: bool = False) -> list[str]:
        """Bring the store in line with this code. Return what was done, in sentences.

        Raises StoreUnavailable while a worker or lease of an earlier release is live.
        """
        return migration.migrate(self, dry_run)

    def _holds_jobs(self) -> bool:
        return self._is_enabled() and not self._app.conf.task_always_eager

    def _is_enabled(self) -> bool:
        return is_enabled(self._app)

    def acquire(
        self,
        *rules: Rule,
        arguments: Mapping[str, Any] | None = None,
        headers: Mapping[str, Any] | None = None,
        timeout: Duration | None = 0,
        urgent: bool = False,
        cost: Costs | None = None,
    ) -> Block:
        """Spend named rules for a block, all or none. Raises RateLimited after `timeout`.

        An `urgent` caller goes ahead of all that waits, and may take a rule's `reserve`. `cost`
        replaces the rules' own: a number for each of them, or a mapping from rule to number.
        """
        if type(urgent) is not bool:
            raise InvalidRule(f"urgent={show(urgent)} must be True or False.")
        patience = read_timeout(timeout)
        demands = caller_demands(rules, arguments or {}, headers or {}, cost)
        if not self._is_enabled():
            return nullcontext()
        return Acquisition(self._callers, rules, demands, patience, urgent)


def read_timeout(timeout: Duration | None) -> float:
    return inf if timeout is None else 0.0 if timeout == 0 else parse_duration(timeout, "timeout")

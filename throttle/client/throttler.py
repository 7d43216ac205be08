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
from throttle.client.enqueue.holder import reporting
from throttle.client.enqueue.outlet import Outlet
from throttle.client.enqueue.sender import send_burst, send_one
from throttle.client.enqueue.signatures import apply_async, require_several, task_of
from throttle.client.operations import Operations
from throttle.client.routing import Router
from throttle.errors import InvalidRule
from throttle.rules.kinds import Rule
from throttle.rules.quantities import Duration, parse_duration, show
from throttle.settings import is_enabled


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
    def _outlet(self) -> Outlet:
        return Outlet(self._app, self._router)

    def enqueue(self, signature: Any, *, timeout: Duration | None = 0) -> Any:
        """Put a job straight into the store, and return its AsyncResult. It is never refused later.

        Waits up to `timeout` (None: for ever) for room, then raises BacklogFull.
        """
        patience = read_timeout(timeout)
        with reporting() as progress:
            if not self._holds_jobs():
                task_of(self._app, signature, "enqueue")
                return apply_async(signature)
            task = task_of(self._outlet.app, signature, "enqueue")
            return send_one(self._outlet, task, signature, patience, progress)

    def enqueue_many(self, signatures: Iterable[Any], *, timeout: Duration | None = 0) -> list[str]:
        """Do what `enqueue` does for each job, in order and in batches, and return their task ids.

        An error has `accepted`, the ids that are in, and `uncertain`, those of a batch whose reply
        was lost.
        """
        require_several(signatures)
        patience = read_timeout(timeout)
        with reporting() as progress:
            if self._holds_jobs():
                send_burst(self._outlet, signatures, patience, progress)
            else:
                for signature in signatures:
                    task_of(self._app, signature, "enqueue_many")
                    progress.accepted.append(apply_async(signature).id)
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

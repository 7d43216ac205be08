"""`Throttler`: the handle for producers, web processes and scripts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from throttle.client.acquirer import Acquirer, Block, Costs
from throttle.client.connection import Connection
from throttle.client.control import Control
from throttle.client.enqueue.enqueuer import Enqueuer
from throttle.client.failed import Filters, Reasons, Since
from throttle.client.inspect import Inspector
from throttle.client.targets import ALL, Target
from throttle.rules.kinds import Rule
from throttle.rules.options import Size
from throttle.rules.quantities import Duration
from throttle.store.admin.snapshots import (
    Change,
    Explanation,
    FailedJob,
    Forecast,
    HeldJob,
    KeyStatus,
    QueueStatus,
    RuleStatus,
)


class Throttler:
    """It needs no running worker, connects on first use, and is safe across threads and forks.

    A `target` is a rule, a rule's name or a task's name. Leaving `key` out means all keys.
    `pause`, `resume` and `status` also take a glob of such names.
    """

    def __init__(self, app: Any) -> None:
        self._connection = connection = Connection(app)
        self._enqueuer = Enqueuer(connection)
        self._acquirer = Acquirer(connection)
        self._inspector = Inspector(connection)
        self._control = Control(connection)

    def enqueue(self, signature: Any, *, timeout: Duration | None = 0) -> Any:
        """Put a job straight into the store, and return its AsyncResult. It is never refused later.

        Waits up to `timeout` (None: for ever) for room, then raises BacklogFull.
        """
        return self._enqueuer.enqueue(signature, timeout)

    def enqueue_many(self, signatures: Iterable[Any], *, timeout: Duration | None = 0) -> list[str]:
        """Do what `enqueue` does for each job, in order and in bulk, and return their task ids.

        An error has `accepted`, the ids that are in, and `uncertain`, those of a call whose reply
        was lost.
        """
        return self._enqueuer.enqueue_many(signatures, timeout)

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
        return self._acquirer.acquire(rules, arguments, headers, timeout, urgent, cost)

    def status(self, target: Target = ALL) -> list[RuleStatus]:
        """Return a snapshot of each rule, by name."""
        return self._inspector.status(target)

    def queues(self) -> list[QueueStatus]:
        """Return each Celery queue's held jobs and live workers, and whether it needs another."""
        return self._inspector.queues()

    def jobs(self, target: Target, *, key: object = ALL, limit: int = 100) -> list[HeldJob]:
        """Return the held jobs that are next in line."""
        return self._inspector.jobs(target, key=key, limit=limit)

    def keys(
        self, target: Target, *, match: str = "", after: object = None, limit: int = 100
    ) -> list[KeyStatus]:
        """Return a page of the rule's keys that have jobs, a pause or a limit of their own.

        `match` is the start of a key's text, and `after` the last item or key of the page before.
        Of a hidden key, `match` is the start of its digest, or the whole key.
        """
        return self._inspector.keys(target, match=match, after=after, limit=limit)

    def explain(self, task_id: str) -> Explanation | None:
        """Say why a job waits and until about when, or return None if it is not held."""
        return self._inspector.explain(task_id)

    def forecast(
        self, target: Target, *, key: object = ALL, add: int = 0, limit: str | int | None = None
    ) -> Forecast:
        """Say when the backlog will be gone, with `add` more jobs or under another `limit`."""
        return self._inspector.forecast(target, key=key, add=add, limit=limit)

    def changes(
        self,
        target: Target = ALL,
        *,
        key: object = ALL,
        after: Change | int | None = None,
        limit: int = 100,
    ) -> list[Change]:
        """Return a page of the latest controls and deployed limits, the newest first.

        `after` is the last change of the page before, or its number.
        """
        return self._inspector.changes(target, key=key, after=after, limit=limit)

    def pause(
        self,
        target: Target,
        *,
        key: object = ALL,
        duration: Duration | None = None,
        reason: str = "",
    ) -> None:
        """Start none of these jobs until `resume`, or until `duration` has passed."""
        self._control.pause(target, key=key, duration=duration, reason=reason)

    def resume(self, target: Target, *, key: object = ALL, keys: bool = False) -> int:
        """End the target's pauses, those from RetryAfter too. Return how many were single keys'.

        Each key keeps a pause of its own, unless `keys=True`.
        """
        return self._control.resume(target, key=key, keys=keys)

    def override(
        self,
        target: Target,
        limit: str | int,
        *,
        burst: float | None = None,
        key: object = ALL,
        duration: Duration | None = None,
    ) -> None:
        """Change one rule's limit live: a rate, a count for Concurrency, or "unlimited"."""
        self._control.override(target, limit, burst=burst, key=key, duration=duration)

    def clear_override(self, target: Target, *, key: object = ALL, keys: bool = False) -> int:
        """End the rule's overrides. Return how many were single keys'.

        Each key keeps an override of its own, unless `keys=True`.
        """
        return self._control.clear_override(target, key=key, keys=keys)

    def set_limit(
        self, target: Target, limit: Size | None, *, key: object, burst: float | None = None
    ) -> None:
        """Give a key a limit of its own, as for its plan. It lasts until it is set to None."""
        if self._connection.is_enabled():
            self._control.set_limit(target, limit, key=key, burst=burst)

    def reset(self, target: Target, *, key: object = ALL) -> None:
        """Forget what a rule's limiters have spent and learnt."""
        self._control.reset(target, key=key)

    def enforce(self, target: Target, on: bool = True) -> None:
        """Switch a rule's limit on or off live. While it is off, the rule only measures."""
        self._control.enforce(target, on)

    def cancel(self, task_id: str) -> bool:
        """Revoke a held job. Return whether it was held."""
        return self._control.cancel(task_id)

    def purge(self, target: Target, *, key: object = ALL) -> int:
        """Revoke held jobs. Return how many."""
        return self._control.purge(target, key=key)

    def requeue(self, target: Target = ALL, *, queue: str | None = None) -> int:
        """Hand held jobs back to the broker, or to another `queue` of it. Return how many."""
        return self._control.requeue(target, queue=queue)

    def failed(
        self,
        target: Target = ALL,
        *,
        key: object = ALL,
        since: Since = None,
        reason: Reasons = None,
        after: FailedJob | str | None = None,
        limit: int = 100,
    ) -> list[FailedJob]:
        """Return a page of the jobs that were given up, the newest first.

        `since` is a duration or a moment, and `after` the last job of the page before.
        """
        return self._inspector.failed(Filters(target, key, since, reason), after, limit)

    def replay(
        self,
        target: Target = ALL,
        *,
        key: object = ALL,
        since: Since = None,
        reason: Reasons = None,
        task_ids: Iterable[str] | None = None,
    ) -> int:
        """Run failed jobs again, the oldest first, behind those that wait. Return how many.

        A lost job may in fact have finished, so it must be asked for by `reason` or `task_ids`.
        """
        return self._control.replay(Filters(target, key, since, reason, task_ids))

    def forget(
        self,
        target: Target = ALL,
        *,
        key: object = ALL,
        since: Since = None,
        reason: Reasons = None,
        task_ids: Iterable[str] | None = None,
    ) -> int:
        """Delete failed jobs. Return how many."""
        return self._control.forget(Filters(target, key, since, reason, task_ids))

    def migrate(self, *, dry_run: bool = False) -> list[str]:
        """Bring the store in line with this code. Return what was done, in sentences.

        Raises StoreUnavailable while a worker or lease of an earlier release is live.
        """
        return self._control.migrate(dry_run)

"""The methods of `Throttler` that steer rules and backlogs."""

from __future__ import annotations

import logging
import socket
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import cached_property
from getpass import getuser
from typing import TypeVar

from throttle.client import removal
from throttle.client.migration import migrates
from throttle.client.reading import Reading
from throttle.client.targets import ALL, Directory, Target
from throttle.client.warnings import requeue_warnings
from throttle.errors import InvalidRule, StoreUnavailable
from throttle.formatting import counted, printable
from throttle.jobs.results import show_revoked
from throttle.rules.quantities import Duration, parse_duration, show
from throttle.store import changes, controls
from throttle.store.broadcast import Broadcast
from throttle.store.moves import advance
from throttle.store.script import Relocated

logger = logging.getLogger("throttle")
T = TypeVar("T")
MOVE_PATIENCE = 10.0
Progress = Callable[[int, int | None], None]  # Jobs done, and how many in all if that is known.


class Operations(Reading):
    @cached_property
    def _by(self) -> str:
        user = "unknown"
        with suppress(KeyError, OSError):  # A container's user may have no name.
            user = getuser()
        return f"{user}@{socket.gethostname()}"

    def _steer(self, control: Callable[[Directory], T]) -> T:
        """A rule that is between two homes takes no control, so help it along and try again."""
        deadline = time.monotonic() + MOVE_PATIENCE
        while True:
            known = self._directory()
            try:
                return control(known)
            except Relocated:
                if time.monotonic() > deadline:
                    raise
            for rule in filter(known.layout.map.is_moving, known.layout.map.rules):
                advance(self._stores, rule)
            time.sleep(0.05)

    @migrates
    def pause(self, target: Target, *, key: object = ALL, duration: Duration | None = None) -> None:
        """Start none of these jobs until `resume`, or until `duration` has passed."""
        seconds = _duration(duration)

        def control(known: Directory) -> None:
            scope = known.select(target, key).scope
            known.hiding.require_known(scope)
            known.hiding.before_change(scope)
            controls.pause(Broadcast(known.layout, scope), scope, seconds, self._by)

        self._steer(control)

    @migrates
    def resume(self, target: Target, *, key: object = ALL, keys: bool = False) -> int:
        """End the target's pauses, those from RetryAfter too. Return how many were single keys'.

        Each key keeps a pause of its own, unless `keys=True`.
        """
        ends_keys = _flag(keys, "keys")

        def control(known: Directory) -> int:
            scope = known.select(target, key).scope
            known.hiding.before_change(scope)
            scopes = [scope, *known.twins_of(scope)]
            return controls.resume(Broadcast(known.layout, scope), scopes, ends_keys, self._by)

        return self._steer(control)

    @migrates
    def override(
        self,
        target: Target,
        limit: str | int,
        *,
        burst: float | None = None,
        key: object = ALL,
        duration: Duration | None = None,
    ) -> None:
        """Change one rule's limit live: a rate, or a count for Concurrency."""
        seconds = _duration(duration)

        def control(known: Directory) -> None:
            scope, declared = known.select_rule(target, key)
            other = declared.plain().resized(limit, burst)
            if other.largest_cost <= (declared.reserve or 0):
                raise InvalidRule(
                    f"{scope.name} keeps {declared.reserve:g} in reserve, so {other} would leave "
                    "jobs nothing. Give a larger limit, or pause it."
                )
            known.hiding.require_known(scope)
            known.hiding.before_change(scope)
            controls.override(Broadcast(known.layout, scope), scope, other, seconds, self._by)

        self._steer(control)

    @migrates
    def clear_override(self, target: Target, *, key: object = ALL, keys: bool = False) -> int:
        """End the rule's overrides. Return how many were single keys'.

        Each key keeps an override of its own, unless `keys=True`.
        """
        ends_keys = _flag(keys, "keys")

        def control(known: Directory) -> int:
            scope = known.select_rule(target, key)[0]
            known.hiding.before_change(scope)
            where = Broadcast(known.layout, scope)
            return controls.clear_override(where, scope, ends_keys, self._by)

        return self._steer(control)

    @migrates
    def reset(self, target: Target, *, key: object = ALL) -> None:
        """Forget what a rule's limiters have spent and learnt."""

        def control(known: Directory) -> controls.Scope:
            scope = known.select_rule(target, key)[0]
            known.require(scope)
            known.hiding.before_change(scope)
            for store in known.layout.answering(known.layout.homes_of([scope.name], scope.key)):
                controls.reset(store, scope, known.may_have_keys(scope.name))
            return scope

        scope = self._steer(control)
        self._record("reset", scope.name, scope.key, "forgot what was spent and learnt")

    @migrates
    def enforce(self, target: Target, on: bool = True) -> None:
        """Switch a rule's limit on or off live. While it is off, the rule only measures."""
        is_on = _flag(on, "on")

        def control(known: Directory) -> None:
            scope = known.select_rule(target, ALL)[0]
            controls.enforce(Broadcast(known.layout, scope), scope, is_on, self._by)

        self._steer(control)

    @migrates
    def cancel(self, task_id: str) -> bool:
        """Revoke a held job. Return whether it was held."""
        known, ids = self._directory(), [str(task_id)]
        jobs = [job for store in known.layout.answering() for job in controls.revoke(store, ids)]
        for job in jobs:
            show_revoked(self._app, job)
            self._record("cancel", job.task, None, f"revoked {job.task_id}")
        if jobs:
            self._clear_up(known, {job.task for job in jobs})
        else:
            known.layout.require()
        return bool(jobs)

    @migrates
    def purge(self, target: Target, *, key: object = ALL) -> int:
        """Revoke held jobs. Return how many."""
        return self._purge(target, key, lambda *_: None, lambda: True)

    def _purge(
        self, target: Target, key: object, progress: Progress, goes_on: Callable[[], bool]
    ) -> int:
        known = self._directory()
        selection = known.select(target, key)
        scope = selection.scope
        known.hiding.before_change(scope)
        total = sum(lane.held for lane in selection.lanes) if key is ALL else None
        batches = removal.purge_parts(self._app, self._stores, selection.parts, goes_on)
        done = self._count(batches, total, progress, "purge", scope.name, scope.key, "revoked {}")
        self._clear_up(known, known.tasks_in(scope))
        known.require(scope)
        return done

    @migrates
    def requeue(self, target: Target = ALL, *, queue: str | None = None) -> int:
        """Hand held jobs back to the broker, or to another `queue` of it. Return how many."""
        name = self._queue_name(queue)
        for warning in requeue_warnings(self._directory(), target, name):
            logger.warning("%s", printable(warning))
        return self._requeue(target, name, lambda *_: None)

    def _requeue(self, target: Target, queue: str | None, progress: Progress) -> int:
        app, known = self._app, self._directory()
        lanes, tasks = known.requeueable(target)
        batches = removal.requeue_lanes(app, self._stores, self._settings, lanes, queue)
        total, name = sum(lane.held for lane in lanes), "all tasks"
        name = name if target is ALL else known.select(target).scope.name
        where = f"to queue {queue}".replace("{", "{{").replace("}", "}}") if queue else "back"
        done = self._count(batches, total, progress, "requeue", name, None, f"handed {{}} {where}")
        # After an uninstall, no worker would tell the chords of jobs that were revoked earlier.
        self._clear_up(known, tasks, also=app.tasks)
        if target is ALL:
            known.layout.require()
        else:
            known.require(known.select(target).scope)
        return done

    def _queue_name(self, queue: object) -> str | None:
        if queue is None:
            return None
        if not (isinstance(queue, str) and queue.strip()):
            raise InvalidRule(f"queue={show(queue)} must be the name of a queue.")
        try:
            return str(self._app.amqp.queues[queue.strip()].name)
        except KeyError:
            raise InvalidRule(
                f"The app has no queue {show(queue)}. Add it to task_queues."
            ) from None

    def _clear_up(self, known: Directory, tasks: Iterable[str], also: Container[str] = ()) -> None:
        has_left, names = removal.abandoned(known), set(tasks)
        for store in known.layout.answering():
            removal.announce_discarded(
                self._app, store, self._settings, names, lambda q, x: x in also or has_left(q, x)
            )

    def _record(self, action: str, target: str, key: str | None, detail: str) -> None:
        with suppress(StoreUnavailable):  # What has been done matters more than its record.
            changes.record(self._store, self._by, action, target, key, detail)

    def _count(
        self,
        batches: Iterable[int],
        total: int | None,
        progress: Progress,
        action: str,
        target: str,
        key: str | None,
        detail: str,
    ) -> int:
        """Add up the batches, and record the change even if it stops part-way."""
        done = 0
        try:
            for count in batches:
                done += count
                progress(done, total)
        finally:
            if done:
                self._record(action, target, key, detail.format(counted(done, "job")))
        return done


def _duration(duration: Duration | None) -> float | None:
    return None if duration is None else parse_duration(duration, "duration")


def _flag(value: object, name: str) -> bool:
    """Text such as "off" would be true."""
    if not isinstance(value, bool):
        raise InvalidRule(f"{name}={show(value)} must be True or False.")
    return value

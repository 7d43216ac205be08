"""Steers rules and backlogs, and records who did."""

from __future__ import annotations

import logging
import socket
import time
from collections.abc import Callable, Collection, Container, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, wraps
from getpass import getuser
from typing import Concatenate, ParamSpec, TypeVar

from throttle.client import removal
from throttle.client.connection import Connection
from throttle.client.failed import FailedJobs, Filters
from throttle.client.globs import expand
from throttle.client.migration import migrate
from throttle.client.targets import ALL, Directory, Target
from throttle.client.warnings import requeue_warnings
from throttle.errors import InvalidRule, StoreUnavailable
from throttle.formatting import counted, printable
from throttle.jobs.results import show_revoked
from throttle.rules.declarations import throttled_tasks
from throttle.rules.limits import Limit
from throttle.rules.options import Size
from throttle.rules.quantities import Duration, parse_duration, show
from throttle.shards.broadcast import Broadcast
from throttle.shards.migrating import describe_moves, move_rules
from throttle.store.admin import changes, controls
from throttle.store.admin.controls import Part
from throttle.store.connection.script import Relocated, StoreOutdated
from throttle.store.partitions import MAIN
from throttle.store.wire.causes import cut

logger = logging.getLogger("throttle")
P = ParamSpec("P")
T = TypeVar("T")
MOVE_PATIENCE = 10.0
Progress = Callable[[int, int | None], None]  # Jobs done, and how many in all if that is known.


def migrates(method: Callable[Concatenate[Control, P], T]) -> Callable[Concatenate[Control, P], T]:
    """A control reads before it writes, and so would find an old store closed."""

    @wraps(method)
    def run(control: Control, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(control, *args, **kwargs)
        except StoreOutdated:
            pass
        control.migrate(moves=False)
        return method(control, *args, **kwargs)

    return run


class Control:
    """`Throttler` describes the methods that it has too. The others are for `Operator`.

    Changes are recorded under `login`, or else under this process's user and machine.
    """

    def __init__(self, connection: Connection, login: str | None = None) -> None:
        self._connection = connection
        self._login = login

    @cached_property
    def _by(self) -> str:
        if self._login is not None:
            return self._login
        user = "unknown"
        with suppress(KeyError, OSError):  # A container's user may have no name.
            user = getuser()
        return f"{user}@{socket.gethostname()}"

    def _settle_new_rules(self, known: Directory) -> bool:
        """Before their first deploy, a control must already reach rules where they will start."""
        tasks = throttled_tasks(self._connection.app.tasks)
        return MAIN not in known.layout.missing and self._connection.router.settle(tasks)

    def _steer(self, control: Callable[[Directory], T]) -> T:
        """A rule that is between two homes takes no control, so try again for a while."""
        deadline = time.monotonic() + MOVE_PATIENCE
        while True:
            known = self._connection.directory()
            if self._settle_new_rules(known):
                known = self._connection.directory()
            try:
                return control(known)
            except Relocated:
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def migrate(
        self, dry_run: bool = False, progress: Progress = lambda *_: None, moves: bool = True
    ) -> list[str]:
        """Without `moves` it sees only to the format, as any command that writes may."""
        app, stores = self._connection.app, self._connection.stores
        lines = migrate(stores, dry_run, progress)
        if moves:
            lines += describe_moves(app, stores) if dry_run else move_rules(app, stores, progress)
        return lines

    @migrates
    def pause(
        self,
        target: Target,
        *,
        key: object = ALL,
        duration: Duration | None = None,
        reason: str | None = "",
    ) -> None:
        seconds, why = _duration(duration), _reason(reason)

        def control(known: Directory, scope: controls.Scope) -> None:
            known.hiding.require_known(scope)
            known.hiding.before_change(scope)
            controls.pause(_announced(known, scope), scope, seconds, self._by, why)

        self._steer(lambda known: _for_each(known, target, key, control))

    @migrates
    def resume(self, target: Target, *, key: object = ALL, keys: bool = False) -> int:
        ends_keys = _flag(keys, "keys")

        def control(known: Directory, scope: controls.Scope) -> int:
            known.hiding.before_change(scope)
            scopes = [scope, *known.twins_of(scope)]
            return controls.resume(Broadcast(known.layout, scope), scopes, ends_keys, self._by)

        return sum(self._steer(lambda known: _for_each(known, target, key, control)))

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
        seconds = _duration(duration)

        def control(known: Directory) -> None:
            scope, declared = known.select_rule(target, key)
            other = declared.plain().resized(limit, burst)
            _check_reserve(scope.name, declared, other)
            known.hiding.require_known(scope)
            known.hiding.before_change(scope)
            controls.override(_announced(known, scope), scope, other, seconds, self._by)

        self._steer(control)

    @migrates
    def clear_override(self, target: Target, *, key: object = ALL, keys: bool = False) -> int:
        ends_keys = _flag(keys, "keys")

        def control(known: Directory) -> int:
            scope = known.select_rule(target, key)[0]
            known.hiding.before_change(scope)
            where = Broadcast(known.layout, scope)
            return controls.clear_override(where, scope, ends_keys, self._by)

        return self._steer(control)

    @migrates
    def set_limit(
        self,
        target: Target,
        limit: Size | None,
        *,
        key: object,
        burst: float | None = None,
        is_recorded: bool = False,
    ) -> None:
        """An application's own calls are not recorded, or they would crowd out operators'."""
        if key is ALL:
            raise InvalidRule("A limit is set for one key. Give that, or override the whole rule.")
        if limit is None and burst is not None:
            raise InvalidRule(f"burst={show(burst)} needs a rate beside it. Give one, or neither.")

        def control(known: Directory) -> None:
            name = known.select_keyed_rule(target)[0]
            if not known.may_have_keys(name):
                raise InvalidRule(
                    f"{name} has no key, and a limit is set for one key. Override the whole rule."
                )
            scope, declared = known.select_rule(name, key)
            own = None
            if limit is not None:
                plain = replace(declared.plain(), burst=None)  # So that it follows deploys.
                own = plain.with_size(limit if burst is None else (limit, burst))
                _check_reserve(
                    scope.name, declared, replace(own, burst=own.burst or declared.burst)
                )
                known.hiding.require_known(scope)
            if is_recorded:
                known.hiding.before_change(scope)
            where, is_host = _announced(known, scope), known.is_per_host(scope.name)
            controls.set_limit(where, scope, own, is_host, self._by if is_recorded else None)

        self._steer(control)

    @migrates
    def reset(self, target: Target, *, key: object = ALL) -> None:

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
        is_on = _flag(on, "on")

        def control(known: Directory) -> None:
            scope = known.select_rule(target, ALL)[0]
            controls.enforce(_announced(known, scope), scope, is_on, self._by)

        self._steer(control)

    @migrates
    def cancel(self, task_id: str) -> bool:
        known, ids = self._connection.directory(), [str(task_id)]
        jobs = [job for store in known.layout.answering() for job in controls.revoke(store, ids)]
        for job in jobs:
            show_revoked(self._connection.app, job)
            self._record("cancel", job.task, None, f"revoked {job.task_id}")
        if jobs:
            self._clear_up(known, {job.task for job in jobs})
        else:
            known.layout.require()
        return bool(jobs)

    @migrates
    def purge(self, target: Target, *, key: object = ALL) -> int:
        return self._purge(target, key, lambda *_: None, lambda: True)

    @migrates
    def purge_gradually(
        self,
        target: Target,
        *,
        key: object = ALL,
        progress: Progress,
        goes_on: Callable[[], bool] = lambda: True,
    ) -> int:
        """Purge, telling `progress` after each step, for as long as `goes_on` says so."""
        return self._purge(target, key, progress, goes_on)

    @migrates
    def purge_queues(self, queues: Collection[str]) -> int:
        """Revoke the app's held jobs on these queues. Another app may share the store."""
        known, done = self._connection.directory(), 0
        lanes = [
            x for x in known.lanes if x.queue in queues and x.task in self._connection.app.tasks
        ]
        tasks = sorted({lane.task for lane in lanes})
        for task in tasks:
            parts = [Part(x.id, partition=x.partition) for x in lanes if x.task == task]
            steps = removal.purge_parts(
                self._connection.app, self._connection.stores, parts, lambda: True
            )
            done += self._count(steps, None, lambda *_: None, "purge", task, None, "revoked {}")
        self._clear_up(known, tasks)
        known.layout.require()
        return done

    def _purge(
        self, target: Target, key: object, progress: Progress, goes_on: Callable[[], bool]
    ) -> int:
        known = self._connection.directory()
        selection = known.select(target, key)
        scope = selection.scope
        known.hiding.before_change(scope)
        total = sum(lane.held for lane in selection.lanes) if key is ALL else None
        steps = removal.purge_parts(
            self._connection.app, self._connection.stores, selection.parts, goes_on
        )
        done = self._count(steps, total, progress, "purge", scope.name, scope.key, "revoked {}")
        self._clear_up(known, known.tasks_in(scope))
        known.require(scope)
        return done

    @migrates
    def requeue(self, target: Target = ALL, *, queue: str | None = None) -> int:
        name = self._queue_name(queue)
        for warning in requeue_warnings(self._connection.directory(), target, name):
            logger.warning("%s", printable(warning))
        return self._requeue(target, name, lambda *_: None)

    @migrates
    def requeue_gradually(
        self, target: Target, *, queue: str | None = None, progress: Progress
    ) -> int:
        return self._requeue(target, self._queue_name(queue), progress)

    def requeue_warnings(self, target: Target, *, queue: str | None = None) -> list[str]:
        name = self._queue_name(queue)
        return requeue_warnings(self._connection.directory(), target, name)

    def _requeue(self, target: Target, queue: str | None, progress: Progress) -> int:
        app, known = self._connection.app, self._connection.directory()
        lanes, tasks = known.requeueable(target)
        steps = removal.requeue_lanes(
            app, self._connection.stores, self._connection.settings, lanes, queue
        )
        total, name = sum(lane.held for lane in lanes), "all tasks"
        name = name if target is ALL else known.select(target).scope.name
        where = f"to queue {queue}".replace("{", "{{").replace("}", "}}") if queue else "back"
        done = self._count(steps, total, progress, "requeue", name, None, f"handed {{}} {where}")
        # After an uninstall, no worker would tell the chords of jobs that were revoked earlier.
        self._clear_up(known, tasks, also=app.tasks)
        if target is ALL:
            known.layout.require()
        else:
            known.require(known.select(target).scope)
        return done

    @migrates
    def replay(self, filters: Filters, progress: Progress = lambda *_: None) -> int:
        return self._take_failed("replay", "replayed {}", filters, progress)

    @migrates
    def forget(self, filters: Filters, progress: Progress = lambda *_: None) -> int:
        return self._take_failed("forget", "deleted {} that had failed", filters, progress)

    def _take_failed(self, action: str, detail: str, filters: Filters, progress: Progress) -> int:
        known, is_replay = self._connection.directory(), action == "replay"
        jobs = FailedJobs(self._connection.app, known, filters, is_replay)
        if jobs.scope:  # Without one, nothing would say whether the key may be shown.
            known.hiding.before_change(jobs.scope)
        key = jobs.scope.key if jobs.scope else None
        return self._count(jobs.take(is_replay), None, progress, action, jobs.name, key, detail)

    def _queue_name(self, queue: object) -> str | None:
        if queue is None:
            return None
        if not (isinstance(queue, str) and queue.strip()):
            raise InvalidRule(f"queue={show(queue)} must be the name of a queue.")
        try:
            return str(self._connection.app.amqp.queues[queue.strip()].name)
        except KeyError:
            raise InvalidRule(
                f"The app has no queue {show(queue)}. Add it to task_queues."
            ) from None

    def _clear_up(self, known: Directory, tasks: Iterable[str], also: Container[str] = ()) -> None:
        has_left, names = removal.abandoned(known), set(tasks)
        for store in known.layout.answering():
            removal.announce_discarded(
                self._connection.app,
                store,
                self._connection.settings,
                names,
                lambda q, x: x in also or has_left(q, x),
            )

    def _record(self, action: str, target: str, key: str | None, detail: str) -> None:
        with suppress(StoreUnavailable):  # What has been done matters more than its record.
            changes.record(self._connection.store, self._by, action, target, key, detail)

    def _count(
        self,
        steps: Iterable[int],
        total: int | None,
        progress: Progress,
        action: str,
        target: str,
        key: str | None,
        detail: str,
    ) -> int:
        """Add up the steps, and record the change even if it stops part-way."""
        done = 0
        try:
            for count in steps:
                done += count
                progress(done, total)
        finally:
            if done:
                self._record(action, target, key, detail.format(counted(done, "job")))
        return done


def _announced(known: Directory, scope: controls.Scope) -> Broadcast:
    """Return where a control goes, once the main partition has heard of what it is for."""
    if known.is_unknown_to_main(scope):
        controls.expect(known.layout.stores.main, scope)
    return Broadcast(known.layout, scope)


def _for_each(
    known: Directory, target: Target, key: object, control: Callable[[Directory, controls.Scope], T]
) -> list[T]:
    """Steer all that a glob matches. A shard that is down does not spare the others."""
    results, errors = [], []
    for scope in [known.select(each, key).scope for each in expand(known, target, key)]:
        try:
            results.append(control(known, scope))
        except StoreUnavailable as error:
            if not known.layout.map.servers:
                raise
            errors.append(error)
    if errors:
        raise errors[0]
    return results


def _reason(reason: object) -> str:
    if not isinstance(reason, str | None):
        raise InvalidRule(f"reason={show(reason)} must be text.")
    return cut(" ".join((reason or "").split()))


def _check_reserve(name: str, declared: Limit, other: Limit) -> None:
    if other.largest_cost <= (declared.reserve or 0):
        raise InvalidRule(
            f"{name} keeps {declared.reserve:g} in reserve, so {other} would leave jobs nothing. "
            "Give a larger limit, or pause it."
        )


def _duration(duration: Duration | None) -> float | None:
    return None if duration is None else parse_duration(duration, "duration")


def _flag(value: object, name: str) -> bool:
    """Text such as "off" would be true."""
    if not isinstance(value, bool):
        raise InvalidRule(f"{name}={show(value)} must be True or False.")
    return value

"""`Operator`: what the command line and Flower use. It is not public."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import closing
from functools import partial
from typing import Any

from throttle.client import one_job, overriding, warnings
from throttle.client.connection import Connection
from throttle.client.control import Control
from throttle.client.depths import Depths
from throttle.client.failed import Filters
from throttle.client.globs import expand, is_glob
from throttle.client.inspect import Inspector
from throttle.client.queues import Queues, read_queues
from throttle.client.targets import ALL, Target
from throttle.errors import InvalidRule, StoreUnavailable
from throttle.formatting import span
from throttle.rules.declarations import throttled_tasks
from throttle.rules.keys import shorten, to_key
from throttle.rules.quantities import Duration, parse_duration
from throttle.settings import is_enabled, read_settings
from throttle.store.admin.reports import throttles_any
from throttle.store.admin.snapshots import OverrideStatus, PauseStatus
from throttle.store.connection.script import Store
from throttle.store.wire.tokens import from_token


class Operator:
    """`Throttler`'s operator methods, and what a tool needs to put them before a person.

    It refuses what is valid in a program but a slip when typed.
    """

    def __init__(
        self, app: Any, connection: Connection | None = None, login: str | None = None
    ) -> None:
        self._connection = connection = connection or Connection(app)
        self._control = control = Control(connection, login)
        self._inspector = inspector = Inspector(connection)

        self.directory = connection.directory
        self.status = inspector.status
        self.status_with_history = inspector.status_with_history
        self.queues = inspector.queues
        self.read_queues = partial(read_queues, connection)
        self.jobs = inspector.jobs
        self.keys = inspector.keys
        self.key_status = inspector.key_status
        self.keys_with = inspector.keys_with
        self.shown_key = inspector.shown_key
        self.hides_keys = inspector.hides_keys
        self.count = inspector.count
        self.explain = inspector.explain
        self.job = partial(one_job.held_job, connection)
        self.fate = partial(one_job.fate, connection)
        self.forecast = inspector.forecast
        self.changes = inspector.changes
        self.failed = inspector.failed
        self.count_failed = inspector.count_failed
        self.count_spared = inspector.count_spared
        self.dropped = inspector.dropped

        self.resume = control.resume
        self.clear_override = control.clear_override
        self.set_limit = partial(control.set_limit, is_recorded=True)
        self.reset = control.reset
        self.enforce = control.enforce
        self.cancel = control.cancel
        self.purge = control.purge
        self.purge_gradually = control.purge_gradually
        self.requeue_gradually = control.requeue_gradually
        self.requeue_warnings = control.requeue_warnings
        self.replay = control.replay
        self.forget = control.forget
        self.migrate = control.migrate

    @property
    def store(self) -> Store:
        return self._connection.store

    def acting_as(self, login: str) -> Operator:
        """Return an operator on the same connection, whose changes are recorded under a name."""
        return Operator(self._connection.app, self._connection, shorten(login))

    def queues_in_broker(self) -> Queues:
        queues = self.read_queues()
        return self._ask_broker(queues, queues.names)

    def unattended_queues(self) -> Queues:
        """Return all queues, but ask the broker only about those that have no worker."""
        queues = self.read_queues()
        return self._ask_broker(queues, queues.without_workers)

    def _ask_broker(self, queues: Queues, names: list[str]) -> Queues:
        with closing(Depths(self._connection.app)) as depths:
            return queues.with_depths(depths.read(names)) if names else queues

    def pause(
        self,
        target: Target,
        *,
        key: object = ALL,
        duration: Duration | None = None,
        reason: str = "",
    ) -> None:
        self._refuse_slips(target, key, duration)
        self._control.pause(target, key=key, duration=duration, reason=reason)

    def matches(self, target: Target, key: object = ALL) -> list[str] | None:
        """Return the names that a glob stands for, or None if the target is no glob."""
        known = self.directory()
        return expand(known, target, key) if is_glob(known, target) else None

    def override(
        self,
        target: Target,
        limit: str | int,
        *,
        burst: float | None = None,
        key: object = ALL,
        duration: Duration | None = None,
        keep_end: bool = False,
    ) -> None:
        self._refuse_slips(target, key, duration)
        if keep_end:
            duration = self.kept_duration(target, key, duration)
        self._control.override(target, limit, burst=burst, key=key, duration=duration)

    def too_small(
        self, target: Target, limit: str | int, *, burst: float | None = None, key: object = ALL
    ) -> list[str]:
        """Return a warning if an override would stop jobs. It changes nothing."""
        [rule] = self.status(self.directory().select_rule(target, key)[0].name)
        found = overriding.too_small(self.directory(), target, limit, burst, key)
        return found if rule.enforced else []

    def after_override(
        self, target: Target, limit: str | int, *, burst: float | None = None, key: object = ALL
    ) -> list[str]:
        """Say why an override that has been set does not simply put its limit in force."""
        name = self.directory().select_rule(target, key)[0].name
        stopping = self.too_small(name, limit, burst=burst, key=key)
        return [*stopping, *overriding.caveats(self._inspector, name, key)]

    def override_in_force(self, target: Target, key: object) -> OverrideStatus | None:
        """Return a key's own override, or else that of all keys."""
        name = self.directory().select_rule(target, key)[0].name
        if key is not ALL and (own := self.key_status(name, key).override):
            return own
        return next((each for each in self.status(name)[0].overrides if each.all_keys), None)

    def kept_duration(self, target: Target, key: object, given: Duration | None) -> float | None:
        """Return the duration with which a new override ends when the one in force would have."""
        if given is not None:
            raise InvalidRule("Give a duration or keep the end, not both.")
        if not (present := self.override_in_force(target, key)):
            raise InvalidRule(
                "No override is in force now, so there is no end to keep. Give a duration."
            )
        return present.remaining

    def _has_jobs(self, target: Target, key: object) -> bool:
        return bool(self.count(target, key=key) or self.failed(Filters(target, key), limit=1))

    def _refuse_slips(self, target: Target, key: object, duration: Duration | None) -> None:
        if duration is not None and not parse_duration(duration, "duration"):
            raise InvalidRule("A duration of 0 would do nothing. Give one such as 10m, or none.")
        if isinstance(key, str) and key.isspace() and not self.count(target, key=key):
            raise InvalidRule(
                "The key is blank, and no held job has such a key. Give a key, or leave it out "
                "to mean all keys."
            )

    def warnings(
        self,
        action: str,
        target: Target,
        *,
        key: object = ALL,
        duration: Duration | None = None,
    ) -> list[str]:
        """Return what to tell someone who is about to use a control. It changes nothing."""
        self._refuse_slips(target, key if action in ("pause", "override") else ALL, duration)
        found, known = list[str](), self.directory()
        if action in ("pause", "resume") and is_glob(known, target):
            if duration is None or key is not ALL:
                return []
            wholes = {x for status in self.status(target) for x in status.pauses if x.all_keys}
            return [*{*warnings.shortened_pauses(wholes, parse_duration(duration, "duration"))}]
        scope = known.select(target, key).scope
        if successor := dict(known.stored.successors).get(scope.name):
            found.append(warnings.replaced_rule(scope.name, successor))
        keyed = [name for name in scope.limits if known.may_have_keys(name)]
        key = key if scope.key is None else from_token(scope.key)  # It may have been a digest.
        own = [] if key is ALL else [self.key_status(name, key) for name in keyed]
        is_controlled = any(each.pauses or each.override or each.set_limit for each in own)
        is_chosen = any(known.is_per_host(x) or scope.key in known.pool_of(x) for x in keyed)
        if own and not (is_controlled or is_chosen or self._has_jobs(target, key)):
            start = key.strip()[:1] if isinstance(key, str) else ""
            starts = set() if known.hiding.hides(scope.name) else {start.lower(), start.upper()}
            near = [x for name in keyed for match in starts for x in self.keys(name, match=match)]
            found.append(warnings.unknown_key(known.hiding.shown(scope.name, to_key(key)), near))
        if action == "pause" and duration is not None:
            pauses: list[PauseStatus] = [pause for each in own for pause in each.pauses]
            if key is ALL:
                pauses = [x for status in self.status(target) for x in status.pauses if x.all_keys]
            task = scope.name if scope.kind == "task" else None
            replaced = {pause for pause in pauses if pause.task == task}
            found += warnings.shortened_pauses(replaced, parse_duration(duration, "duration"))
        if action == "override" and duration is None:
            present = self.override_in_force(target, key)
            if present and present.remaining and present.all_keys == (key is ALL):
                left = span(present.remaining)
                found.append(f"This replaces an override that had {left} left, and has no end.")
        return list(dict.fromkeys(found))

    def remaining_pauses(self, target: Target, *, key: object = ALL) -> list[str]:
        """Say what still holds these jobs after a resume."""
        known = self.directory()
        scopes = [known.select(each, key).scope for each in expand(known, target, key)]
        tasks, token = (
            sorted({task for each in scopes for task in known.tasks_in(each)}),
            scopes[0].key,
        )
        statuses = [status for name in tasks or [target] for status in self.status(name)]
        if token is None:
            return warnings.pauses_left(statuses, tasks, None)
        names = {*tasks, *(status.name for status in statuses)}
        forms = {known.hiding.shown(name, from_token(token)) for name in names}
        return warnings.pauses_left(statuses, tasks, forms)


def purge_held_jobs(app: Any, queues: Collection[str]) -> int:
    """Do to held jobs what Celery's own purge does to messages. Return how many."""
    return Control(Connection(app)).purge_queues(queues) if _may_have_held_jobs(app) else 0


def _may_have_held_jobs(app: Any) -> bool:
    if app.conf.task_always_eager or not is_enabled(app):
        return False
    try:
        store = read_settings(app).store()
    except InvalidRule:  # No worker of this app can have used a store.
        return False
    app.loader.import_default_modules()
    try:  # A deploy may just have removed the last decorator.
        return bool(throttled_tasks(app.tasks)) or throttles_any(store, app.tasks)
    except StoreUnavailable:  # An app with no throttled task needs no store.
        return False

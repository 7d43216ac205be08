"""`Operator`: what the command line and Flower use. It is not public."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from copy import copy
from typing import Any

from throttle.client import listings, removal, warnings
from throttle.client.migration import migrates
from throttle.client.operations import Operations, Progress
from throttle.client.targets import ALL, Directory, Target, key_token
from throttle.errors import InvalidRule, StoreUnavailable
from throttle.rules.declarations import throttled_tasks
from throttle.rules.keys import shorten, to_key
from throttle.rules.quantities import Duration, parse_duration
from throttle.settings import is_enabled, read_settings
from throttle.store import controls
from throttle.store.controls import Part
from throttle.store.keys import scan
from throttle.store.reports import throttles_any
from throttle.store.script import Store
from throttle.store.snapshots import History, KeyStatus, PauseStatus, RuleStatus
from throttle.store.tokens import from_token, to_token


class Operator(Operations):
    """`Throttler`'s operator methods, and what a tool needs to put them before a person.

    It refuses what is valid in a program but a slip when typed.
    """

    @property
    def store(self) -> Store:
        return self._store

    def directory(self) -> Directory:
        return self._directory()

    def acting_as(self, login: str) -> Operator:
        """Return an operator on the same connection, whose changes are recorded under a name."""
        other = copy(self)
        other._made_stores, other._store, other._by = self._stores, self._store, shorten(login)
        return other

    def status_with_history(self, target: Target, seconds: int) -> list[tuple[RuleStatus, History]]:
        return self._status_with_history(target, seconds)

    def key_status(self, target: Target, key: object) -> KeyStatus:
        known = self._directory()
        name, declared = known.select_keyed_rule(target)
        token = known.hiding.resolve(known.select(name).scope, key_token(key))
        return listings.of_keys(known, name, declared, [token])[0]

    def shown_key(self, target: Target, key: object) -> object:
        """Return a key that was typed as it may be shown. A control takes that form too."""
        if key is ALL:
            return key
        known = self._directory()
        return known.hiding.shown(known.select(target).scope.name, from_token(key_token(key)))

    def hides_keys(self, target: Target) -> bool:
        known = self._directory()
        return known.hiding.hides(known.select(target).scope.name)

    def count(self, target: Target, *, key: object = ALL) -> dict[str, int]:
        """Return how many jobs a purge would take, by task."""
        selection, found = self._directory().select(target, key), Counter[str]()
        for lane in selection.lanes:
            parts = [part for part in selection.parts if part.lane == lane.id]
            store = self._stores[lane.partition]
            found[lane.task] += lane.held if key is ALL else controls.count(store, parts)
        return dict(+found)

    def keys_with(self, control: str, target: Target) -> int:
        """Return how many keys' own "pauses" a resume would end, or "overrides" a clearing."""
        known = self._directory()
        if control == "overrides":
            subjects = [{"rule": to_token(known.select_rule(target, ALL)[0].name)}]
        else:
            scope = known.select(target).scope
            subjects = [{"scope": each.token} for each in (scope, *known.twins_of(scope))]
        stores = known.layout.answering(known.layout.homes_of(known.select(target).scope.limits))
        pages = (page for x in stores for each in subjects for page in scan(x, control, **each))
        return sum(map(len, pages))

    def pause(self, target: Target, *, key: object = ALL, duration: Duration | None = None) -> None:
        self._refuse_slips(target, key, duration)
        super().pause(target, key=key, duration=duration)

    def override(
        self,
        target: Target,
        limit: str | int,
        *,
        burst: float | None = None,
        key: object = ALL,
        duration: Duration | None = None,
    ) -> None:
        self._refuse_slips(target, key, duration)
        super().override(target, limit, burst=burst, key=key, duration=duration)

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
        found, known = list[str](), self._directory()
        scope = known.select(target, key).scope
        keyed = [name for name in scope.limits if known.may_have_keys(name)]
        key = key if scope.key is None else from_token(scope.key)  # It may have been a digest.
        own = [] if key is ALL else [self.key_status(name, key) for name in keyed]
        is_controlled = any(each.pauses or each.override for each in own)
        is_machine = any(map(known.is_per_host, keyed))
        if own and not (is_controlled or is_machine or self.count(target, key=key)):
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
        return list(dict.fromkeys(found))

    def remaining_pauses(self, target: Target, *, key: object = ALL) -> list[str]:
        """Say what still holds these jobs after a resume."""
        known = self._directory()
        scope = known.select(target, key).scope
        tasks, token = known.tasks_in(scope), scope.key
        statuses = [status for name in tasks or [target] for status in self.status(name)]
        if token is None:
            return warnings.pauses_left(statuses, tasks, None)
        names = {*tasks, *(status.name for status in statuses)}
        forms = {known.hiding.shown(name, from_token(token)) for name in names}
        return warnings.pauses_left(statuses, tasks, forms)

    def requeue_warnings(self, target: Target, *, queue: str | None = None) -> list[str]:
        name = self._queue_name(queue)
        return warnings.requeue_warnings(self._directory(), target, name)

    @migrates
    def purge_gradually(
        self,
        target: Target,
        *,
        key: object = ALL,
        progress: Progress,
        goes_on: Callable[[], bool] = lambda: True,
    ) -> int:
        """Purge, telling `progress` after each batch, for as long as `goes_on` says so."""
        return self._purge(target, key, progress, goes_on)

    @migrates
    def purge_queues(self, queues: Collection[str]) -> int:
        """Revoke the app's held jobs on these queues. Another app may share the store."""
        known, done = self._directory(), 0
        lanes = [x for x in known.lanes if x.queue in queues and x.task in self._app.tasks]
        tasks = sorted({lane.task for lane in lanes})
        for task in tasks:
            parts = [Part(x.id, partition=x.partition) for x in lanes if x.task == task]
            batches = removal.purge_parts(self._app, self._stores, parts, lambda: True)
            done += self._count(batches, None, lambda *_: None, "purge", task, None, "revoked {}")
        self._clear_up(known, tasks)
        known.layout.require()
        return done

    @migrates
    def requeue_gradually(
        self, target: Target, *, queue: str | None = None, progress: Progress
    ) -> int:
        return self._requeue(target, self._queue_name(queue), progress)


def purge_held_jobs(app: Any, queues: Collection[str]) -> int:
    """Do to held jobs what Celery's own purge does to messages. Return how many."""
    return Operator(app).purge_queues(queues) if _may_have_held_jobs(app) else 0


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

"""The methods of `Throttler` that look at rules and backlogs."""

from __future__ import annotations

from functools import cache, cached_property
from itertools import islice
from typing import Any

from throttle.client import listings
from throttle.client.explain import explain
from throttle.client.forecasts import Forecaster
from throttle.client.targets import ALL, Directory, Target, key_token
from throttle.errors import InvalidRule
from throttle.jobs.messages import describe
from throttle.rules.keys import shorten
from throttle.rules.quantities import parse_count, show
from throttle.settings import Settings, read_settings
from throttle.store import changes, reports
from throttle.store.script import Store
from throttle.store.snapshots import (
    Change,
    Explanation,
    Forecast,
    HeldJob,
    History,
    KeyStatus,
    QueueStatus,
    RuleStatus,
)
from throttle.store.stores import Stores
from throttle.store.totals import queue_totals

MOST_LISTED = 1000


class Reading:
    """A `target` is a rule, a rule's name or a task's name. Leaving `key` out means all keys."""

    def __init__(self, app: Any) -> None:
        if not hasattr(app, "conf"):
            raise InvalidRule(f"Throttler takes the Celery app, not a {type(app).__name__}.")
        self._app = app
        self._made_stores: Stores | None = None

    @cached_property
    def _settings(self) -> Settings:
        return read_settings(self._app)

    @cached_property
    def _store(self) -> Store:
        return self._settings.store()

    @property
    def _stores(self) -> Stores:
        main, stores = self._store, self._made_stores
        if not stores or stores.main is not main:
            stores = self._made_stores = Stores(main, self._settings.shards)
        return stores

    def _directory(self) -> Directory:
        return Directory(self._app, self._stores)

    def status(self, target: Target = ALL) -> list[RuleStatus]:
        """Return a snapshot of each rule, by name."""
        return [status for status, _ in self._status_with_history(target, 0)]

    def _status_with_history(
        self, target: Target, seconds: int
    ) -> list[tuple[RuleStatus, History]]:
        known = self._directory()
        scope = None if target is ALL else known.select(target).scope
        return listings.statuses(known, scope, seconds)

    def queues(self) -> list[QueueStatus]:
        """Return each Celery queue's held jobs and live workers, and whether it needs another."""
        return queue_totals(self._directory().layout, list(self._app.amqp.queues))

    def jobs(self, target: Target, *, key: object = ALL, limit: int = 100) -> list[HeldJob]:
        """Return the held jobs that are next in line."""
        count = _page_size(limit, "Narrow it with key=.")
        known = self._directory()
        selection = known.select(target, key)
        known.require(selection.scope)
        held = reports.next_jobs(self._stores, selection.parts, count, describe)
        return [known.hiding.of_job(job) for job in held]

    def keys(
        self, target: Target, *, match: str = "", after: object = None, limit: int = 100
    ) -> list[KeyStatus]:
        """Return a page of the rule's keys that have jobs, a pause or an override.

        `match` is the start of a key's text, and `after` the last item or key of the page before.
        Of a hidden key, `match` is the start of its digest, or the whole key.
        """
        count, known = _page_size(limit, "Ask for the next page with after=."), self._directory()
        if not isinstance(match, str):
            raise InvalidRule(f"match={show(match)} must be text: how the keys begin.")
        name, declared = known.select_keyed_rule(target)
        last = after.key if isinstance(after, KeyStatus) else after
        past = None if after is None else key_token(last)
        return listings.keys(known, name, declared, shorten(match), past, count)

    def explain(self, task_id: str) -> Explanation | None:
        """Say why a job waits and until about when, or return None if it is not held."""
        return explain(self._directory, str(task_id))

    def forecast(
        self, target: Target, *, key: object = ALL, add: int = 0, limit: str | int | None = None
    ) -> Forecast:
        """Say when the backlog will be gone, with `add` more jobs or under another `limit`."""
        more = int(parse_count(add, "add", whole=True, zero=True))
        known, other = self._directory(), None
        if limit is not None:
            other = known.select_rule(target, key)[1].with_size(limit)
        return Forecaster(known).of_target(known.select(target, key), more, other)

    def changes(self, target: Target = ALL, *, limit: int = 100) -> list[Change]:
        """Return the latest controls and deployed limits, the newest first."""
        count = _page_size(limit, "No more are kept.")
        known = cache(self._directory)  # It asks every shard, which may not be needed.
        names = None if target is ALL else known().names_around(target)
        latest = list(islice(changes.latest(self._store, names), count))
        return [each if each.all_keys else known().hiding.of_change(each) for each in latest]


def _page_size(limit: object, advice: str) -> int:
    count = int(parse_count(limit, "limit", whole=True))
    if count > MOST_LISTED:
        raise InvalidRule(f"limit={show(limit)} is above {MOST_LISTED}. {advice}")
    return count

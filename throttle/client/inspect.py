"""Looks at rules and backlogs, over all partitions. It changes nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from heapq import nsmallest
from itertools import islice
from math import inf

from throttle.client.connection import Connection
from throttle.client.explain import explain
from throttle.client.failed import FailedJobs, Filters, dropped
from throttle.client.forecasts import Forecaster
from throttle.client.globs import expand
from throttle.client.queues import read_queues
from throttle.client.targets import ALL, Directory, Target, key_token
from throttle.errors import InvalidRule
from throttle.jobs.messages import describe
from throttle.rules.keys import shorten
from throttle.rules.limits import Limit
from throttle.rules.quantities import parse_count, show
from throttle.shards.totals import rule_total, unknown_status
from throttle.store.admin import changes, controls, reports
from throttle.store.admin.failed import Dropped, read_counts
from throttle.store.admin.key_limits import key_limits
from throttle.store.admin.keys import first_of, matching, page, scan
from throttle.store.admin.snapshots import (
    Change,
    Explanation,
    FailedJob,
    Forecast,
    HeldJob,
    History,
    KeyStatus,
    QueueStatus,
    RuleStatus,
)
from throttle.store.admin.statuses import key_statuses, rule_status
from throttle.store.partitions import MAIN
from throttle.store.stores import by_store
from throttle.store.wire.tokens import from_token, to_token

MOST_LISTED = 1000


class Inspector:
    """`Throttler` describes the methods that it has too. The others are for `Operator`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def status(self, target: Target = ALL) -> list[RuleStatus]:
        return [status for status, _ in self.status_with_history(target, 0)]

    def status_with_history(self, target: Target, seconds: int) -> list[tuple[RuleStatus, History]]:
        known = self._connection.directory()
        if target is ALL:
            return _rule_statuses(known, known.limits, None, seconds)
        scopes = [known.select(each).scope for each in expand(known, target)]
        limits = {name: limit for scope in scopes for name, limit in scope.limits.items()}
        is_one_task = len(scopes) == 1 and scopes[0].kind == "task"
        return _rule_statuses(known, limits, scopes[0].name if is_one_task else None, seconds)

    def queues(self) -> list[QueueStatus]:
        return read_queues(self._connection).statuses

    def jobs(self, target: Target, *, key: object = ALL, limit: int = 100) -> list[HeldJob]:
        count = _page_size(limit, "Narrow it with key=.")
        known = self._connection.directory()
        selection = known.select(target, key)
        known.require(selection.scope)
        held = reports.next_jobs(self._connection.stores, selection.parts, count, describe)
        return [known.hiding.of_job(job) for job in held]

    def keys(
        self, target: Target, *, match: str = "", after: object = None, limit: int = 100
    ) -> list[KeyStatus]:
        count, known = (
            _page_size(limit, "Ask for the next page with after=."),
            self._connection.directory(),
        )
        if not isinstance(match, str):
            raise InvalidRule(f"match={show(match)} must be text: how the keys begin.")
        name, declared = known.select_keyed_rule(target)
        last = after.key if isinstance(after, KeyStatus) else after
        past = None if after is None else key_token(last)
        return _page_of_keys(known, name, declared, shorten(match), past, count)

    def explain(self, task_id: str) -> Explanation | None:
        return explain(self._connection.directory, str(task_id))

    def forecast(
        self, target: Target, *, key: object = ALL, add: int = 0, limit: str | int | None = None
    ) -> Forecast:
        more = int(parse_count(add, "add", whole=True, zero=True))
        known, other = self._connection.directory(), None
        if limit is not None:
            other = known.select_rule(target, key)[1].with_size(limit)
        return Forecaster(known).of_target(known.select(target, key), more, other)

    def changes(
        self, target: Target = ALL, *, key: object = ALL, after: object = None, limit: int = 100
    ) -> list[Change]:
        count = _page_size(limit, "No more are kept.")
        if target is ALL and key is not ALL:
            raise InvalidRule("A key belongs to a rule or a task. Name that too.")
        last = after.number if isinstance(after, Change) else after
        past = inf if last is None else parse_count(last, "after", whole=True)
        known = cache(self._connection.directory)  # It asks every shard, which may not be needed.
        names = None if target is ALL else known().names_around(target)
        found = (x for x in changes.latest(self._connection.store, names) if x.number < past)
        if key is not ALL:
            token = known().select(target, key).scope.key
            found = (each for each in found if not each.all_keys and to_token(each.key) == token)
        latest = islice(found, count)
        return [each if each.all_keys else known().hiding.of_change(each) for each in latest]

    def failed(
        self, filters: Filters, after: FailedJob | str | None = None, limit: int = 100
    ) -> list[FailedJob]:
        count = _page_size(limit, "Go on with after=.")
        return self._failed(filters).page(after, count)

    def count_failed(self, filters: Filters, for_replay: bool = False) -> int:
        return self._failed(filters, for_replay).count()

    def count_spared(self, filters: Filters) -> int:
        """Return how many lost jobs a replay leaves out, because it does not ask for them."""
        if filters.reason is not None or filters.task_ids is not None:
            return 0
        return self.count_failed(replace(filters, reason="lost"))

    def dropped(self) -> dict[str, Dropped]:
        return dropped(self._connection.directory())

    def _failed(self, filters: Filters, for_replay: bool = False) -> FailedJobs:
        return FailedJobs(self._connection.app, self._connection.directory(), filters, for_replay)

    def key_status(self, target: Target, key: object) -> KeyStatus:
        known = self._connection.directory()
        name, declared = known.select_keyed_rule(target)
        token = known.hiding.resolve(known.select(name).scope, key_token(key))
        return _key_statuses(known, name, declared, [token])[0]

    def shown_key(self, target: Target, key: object) -> object:
        """Return a key that was typed as it may be shown. A control takes that form too."""
        if key is ALL:
            return key
        known = self._connection.directory()
        names = [known.select(each).scope.name for each in expand(known, target, key)]
        name = next(filter(known.hiding.hides, names), names[0])
        return known.hiding.shown(name, from_token(key_token(key)))

    def hides_keys(self, target: Target) -> bool:
        known = self._connection.directory()
        names = (known.select(each).scope.name for each in expand(known, target))
        return any(map(known.hiding.hides, names))

    def count(self, target: Target, *, key: object = ALL) -> dict[str, int]:
        """Return how many jobs a purge would take, by task."""
        selection, found = self._connection.directory().select(target, key), Counter[str]()
        for lane in selection.lanes:
            parts = [part for part in selection.parts if part.lane == lane.id]
            store = self._connection.stores[lane.partition]
            found[lane.task] += lane.held if key is ALL else controls.count(store, parts)
        return dict(+found)

    def keys_with(self, control: str, target: Target) -> int:
        """Return how many keys' own "pauses" a resume would end, or "overrides" a clearing."""
        known = self._connection.directory()
        scopes = [known.select(each).scope for each in expand(known, target)]
        if control == "overrides":
            subjects = [{"rule": to_token(known.select_rule(target, ALL)[0].name)}]
        else:
            tokens = {each.token for scope in scopes for each in (scope, *known.twins_of(scope))}
            subjects = [{"scope": token} for token in tokens]
        rules = {name for scope in scopes for name in scope.limits}
        stores = known.layout.answering(known.layout.homes_of(rules))
        pages = (page for x in stores for each in subjects for page in scan(x, control, **each))
        return sum(map(len, pages))


def _page_size(limit: object, advice: str) -> int:
    count = int(parse_count(limit, "limit", whole=True))
    if count > MOST_LISTED:
        raise InvalidRule(f"limit={show(limit)} is above {MOST_LISTED}. {advice}")
    return count


def _rule_statuses(
    known: Directory, limits: Mapping[str, Limit], only: str | None, seconds: int
) -> list[tuple[RuleStatus, History]]:
    """Return these rules' statuses, with so much history. `only` is a task to narrow them to."""

    failed = None if MAIN in known.layout.missing else read_counts(known.layout.stores.main)

    def read(name: str) -> tuple[RuleStatus, History]:
        about = name, limits[name], known.tasks_of(name), known.is_keyed(name)
        status, history = rule_total(
            known.layout,
            name,
            lambda store: rule_status(store, *about, seconds, only, known.pool_of(name)),
            unknown_status(*about),
        )
        if failed:
            status = replace(status, failed=failed.of([only] if only else status.tasks))
        if status.keyed or known.is_per_host(name):
            homes = known.layout.answering(known.layout.homes_of([name]))
            limits_of_keys = key_limits(homes, name, limits[name], bool(status.set_limits))
            status = replace(status, key_limits=limits_of_keys)
        return known.hiding.of_rule(replace(status, per_host=known.is_per_host(name))), history

    found = [read(name) for name in sorted(limits)]
    backlogged = [status.name for status, _ in found if status.held and not status.missing]
    drains = Forecaster(known).of_rules(backlogged, only) if backlogged else {}
    drains |= {status.name: {"time_to_drain": None} for status, _ in found if status.missing}
    return [(replace(each, **drains.get(each.name, {})), past) for each, past in found]


def _page_of_keys(
    known: Directory, name: str, declared: Limit, match: str, after: str | None, limit: int
) -> list[KeyStatus]:
    known.layout.require(known.layout.homes_of([name]))
    if known.hiding.hides_rule(name):
        return _key_statuses(known, name, declared, _by_digest(known, name, match, after, limit))
    # The keys under which a task is paused may be those of another, hidden rule.
    tasks = [task for task in known.tasks_of(name) if not known.hiding.hides_task(task)]
    pages = [
        page(store, name, tasks, lanes, match, after, limit)
        for store, lanes in known.lanes_by_store(name)
    ]
    pages.append(matching(known.pool_of(name), match, after))
    return _key_statuses(known, name, declared, first_of(pages, match, limit))


def _by_digest(known: Directory, name: str, match: str, after: str | None, limit: int) -> list[str]:
    """Return a page of hidden keys. To match or order them by their text would give it away."""
    digest = known.hiding.digest
    tokens = {digest(token): token for token in known.listed_keys(name)}
    whole, past = digest(to_token(match)), "" if after is None else digest(after)
    wanted = (each for each in tokens if each > past and (each.startswith(match) or each == whole))
    return [tokens[each] for each in nsmallest(limit, wanted)]


def _key_statuses(
    known: Directory, name: str, declared: Limit, tokens: Sequence[str]
) -> list[KeyStatus]:
    layout, tasks = known.layout, known.tasks_of(name)
    layout.require(each for token in tokens for each in layout.homes_of([name], token))
    stores = [layout.of_limiter(name, token) for token in tokens]
    found = by_store(
        stores, tokens, lambda store, some: key_statuses(store, name, declared, tasks, some)
    )
    return [known.hiding.of_key(name, each) for each in found]

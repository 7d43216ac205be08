"""Which failed jobs a target and some filters stand for, and how they are shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any

from throttle.client.globs import expand, is_glob
from throttle.client.targets import ALL, Directory, Target, key_token
from throttle.errors import InvalidRule, StoreUnavailable, UnknownRule
from throttle.jobs.messages import describe
from throttle.rules.quantities import LONGEST, Duration, finite, parse_duration, show
from throttle.shards.transit import deliver
from throttle.store.admin import failed
from throttle.store.admin.controls import Scope
from throttle.store.admin.failed import REASONS as REASONS
from throttle.store.admin.failed import Dropped, Record
from throttle.store.admin.hiding import is_digest
from throttle.store.admin.snapshots import FailedJob
from throttle.store.partitions import MAIN
from throttle.store.wire import tokens
from throttle.store.wire.jobs import id_token

Since = Duration | date | None
Reasons = str | Iterable[str] | None
IDS_AT_ONCE = 500
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, timezone.utc), timedelta(microseconds=1)


@dataclass(frozen=True)
class Filters:
    """As the caller gave them. A job must match all."""

    target: Target = ALL
    key: object = ALL
    since: Since = None
    reason: Reasons = None
    task_ids: object = None


class FailedJobs:
    """The jobs that match now. One that fails later is left out, so that a replay has an end.

    A lost job may have finished, so a selection `for_replay` has it only if that is asked for.
    """

    def __init__(self, app: Any, known: Directory, filters: Filters, for_replay: bool = False):
        self._app, self._known, self._store = app, known, known.layout.stores.main
        reasons, task_ids = _reasons(filters.reason), _task_ids(filters.task_ids)
        known.layout.require([MAIN])
        for shard in _shards(known):  # A worker does this at once, if there is one.
            with suppress(StoreUnavailable):
                deliver(known.layout.stores, shard, MAIN)
        counts = failed.read_counts(self._store)
        self._above, self._below = self._start(filters.since, counts.now) - 1, counts.last + 1

        target, key = filters.target, filters.key
        self.scope, self.name = None, "all tasks"
        self._tasks, self._key = set(counts.by_task), None if key is ALL else key_token(key)
        scopes: list[Scope] = []
        gone = self._tasks - {*known.tasks, *known.limits}  # The code no longer has these tasks.
        if isinstance(target, str) and target in gone:
            self._tasks, self.name = {target}, target
        elif is_glob(known, target):
            self.name = target.strip()
            self._tasks = {task for task in gone if fnmatchcase(task, self.name)}
            with suppress(UnknownRule) if self._tasks else nullcontext():
                scopes = [known.select(name).scope for name in expand(known, target, key)]
            self._tasks.update(task for scope in scopes for task in known.tasks_in(scope))
        elif target is not ALL:
            self.scope = scope = known.select(target, key).scope
            self._tasks, self._key, self.name = set(known.tasks_in(scope)), scope.key, scope.name
            scopes = [scope]

        spares_lost = for_replay and task_ids is None
        self._reasons = reasons or [x for x in REASONS if not (spares_lost and x == "lost")]
        indexed_key = tokens.ALL if self._key is None or is_digest(self._key) else self._key
        self._stems = [
            failed.stem_of(task, reason, indexed_key)
            for task in sorted(self._tasks.intersection(counts.by_task))
            for reason in self._reasons
            if counts.by_task[task][reason]
        ]
        if task_ids is not None:
            self._stems = [failed.stem_of_id(each) for each in task_ids]
        self._rules = {scope.name for scope in scopes if scope.kind == "rule"}
        self._whole_tasks = {scope.name for scope in scopes if scope.kind == "task"}
        self._is_index_enough = task_ids is None and (
            self._key is None or not (self._rules or is_digest(self._key))
        )

    def page(self, after: FailedJob | str | None, limit: int) -> list[FailedJob]:
        below = self._below if after is None else min(self._below, _id_of(after))
        pages = failed.find(self._store, self._stems, self._above, below, limit, newest_first=True)
        if not self._is_index_enough:
            pages = map(self._matching, pages)
        records = (each for ids in pages for each in failed.read(self._store, ids, True))
        return [self._shown(each) for each in islice(records, limit)]

    def count(self) -> int:
        if self._is_index_enough:
            return failed.count(self._store, self._stems, self._above)
        return sum(map(len, self._ids()))

    def take(self, is_replay: bool) -> Iterator[int]:
        """Replay or forget them, the oldest first. Yield how many each step took."""
        for ids in self._ids():
            yield from failed.take(self._store, ids, is_replay)

    def _ids(self) -> Iterator[list[int]]:
        bounds = self._above, self._below
        for ids in failed.find(self._store, self._stems, *bounds, IDS_AT_ONCE, newest_first=False):
            yield ids if self._is_index_enough else self._matching(ids)

    def _matching(self, ids: list[int]) -> list[int]:
        return [each.id for each in failed.read(self._store, ids, False) if self._matches(each)]

    def _matches(self, record: Record) -> bool:
        if record.job.task not in self._tasks or record.reason not in self._reasons:
            return False
        if self._key is None:
            return True
        keys = [key for rule, key in record.keys.items() if rule in self._rules]
        # A deploy may have renamed the rule since the job failed.
        if not keys or record.job.task in self._whole_tasks:
            keys = list(record.keys.values())
        digests = map(self._known.hiding.digest, keys) if is_digest(self._key) else ()
        return self._key in keys or self._key in digests

    def _shown(self, record: Record) -> FailedJob:
        job, at = record.job, _EPOCH + record.id * _MICROSECOND
        keys = {rule: tokens.from_token(x) for rule, x in record.keys.items() if x != tokens.ALL}
        found = FailedJob(
            *(job.task_id, job.task, job.queue, *describe(job), keys),
            *(record.reason, record.error, record.deliveries),
            at.isoformat(timespec="microseconds"),
        )
        return self._known.hiding.of_failed(found, record.hidden)

    def _start(self, since: object, now: int) -> int:
        """Return the time that `since` stands for, in microseconds."""
        if since is None:
            return 0
        with suppress(InvalidRule):
            return now - round(parse_duration(since, "since") * 1e6)
        moment = since
        with suppress(ValueError):
            moment = _read_moment(since) if isinstance(since, str) else since
        if (number := finite(since)) and number > LONGEST:  # A Unix time.
            return round(number * 1e6)
        if not isinstance(moment, date):
            raise InvalidRule(
                f'since={show(since)} is neither a duration nor a moment. Give one such as "2h" '
                'or "2030-05-01T09:30Z".'
            )
        moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
        return _micros(moment.replace(tzinfo=moment.tzinfo or self._app.timezone))


def dropped(known: Directory) -> dict[str, Dropped]:
    """Return what the caps have cost each task. A shard drops jobs while the main store is down."""
    totals, latest = Counter[str](), dict[str, float]()
    for store in known.layout.answering():
        for task, each in failed.read_counts(store).dropped.items():
            totals[task] += each.count
            latest[task] = min(each.seconds_ago, latest.get(task, each.seconds_ago))
    return {task: Dropped(totals[task], latest[task]) for task in sorted(totals)}


def _shards(known: Directory) -> list[Any]:
    return [store for store in known.layout.answering() if store.partition != MAIN]


def _reasons(given: Reasons) -> list[str] | None:
    if given is None:
        return None
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    reasons = [word.strip().lower() for each in several for word in str(each).split(",")]
    unknown = [each for each in reasons if each not in REASONS]
    if unknown or not reasons:
        wrong = unknown[0] if unknown else given
        raise InvalidRule(f"reason={show(wrong)} is not a reason. Give {', '.join(REASONS)}.")
    return list(dict.fromkeys(reasons))


def _task_ids(given: object) -> list[str] | None:
    """An empty list matches no job."""
    if given is None:
        return None
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    several: Iterable[Any] = [given] if is_one else given  # type: ignore[assignment]
    ids = [getattr(each, "task_id", each) for each in several]  # As of an AsyncResult or FailedJob.
    return list({id_token(each): str(each) for each in ids}.values())


def _read_moment(text: str) -> datetime:
    return datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00"))


def _micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def _id_of(after: object) -> int:
    with suppress(ValueError, TypeError):
        text = str(after.failed_at if isinstance(after, FailedJob) else after)
        return _micros(_read_moment(text.replace(" 00:00", "+00:00")))  # As a URL may spoil it.
    raise InvalidRule(
        f"after={show(after)} must be the last job of the page before, or its failed_at."
    )

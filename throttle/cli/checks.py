"""`check`: what will hurt in production."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from shlex import quote
from typing import Any

from celery.backends.redis import RedisBackend

from throttle.cli import deploy_checks, shard_checks
from throttle.cli import server_checks as server
from throttle.cli.findings import Finding, Level
from throttle.cli.options import import_tasks
from throttle.client.operator import Operator
from throttle.client.targets import Directory
from throttle.errors import StoreUnavailable, ThrottleError
from throttle.formatting import cause, counted, short_span
from throttle.rules.configured import check_settings
from throttle.rules.declarations import ThrottledTask, throttled_tasks
from throttle.settings import is_enabled, misspelt_settings
from throttle.store.admin.failed import Dropped
from throttle.store.admin.reports import Workers
from throttle.store.admin.snapshots import RuleStatus
from throttle.store.connection.script import Store


def examine(app: Any, deep: bool = False, repair: bool = False) -> Iterator[Finding]:
    try:
        import_tasks(app)
        idle = check_settings(app)
        throttled = throttled_tasks(app.tasks)
    except Exception as error:  # Importing runs the project's own code.
        fix = "Correct that: no worker starts until then."
        yield Finding("declarations", "fault", f"The tasks do not load. {cause(error)}.", fix)
        return
    yield from _declarations(throttled)
    for message in misspelt_settings(app):
        yield Finding("settings", "warning", message, "Rename it: as it is, it has no effect.")
    for warning in idle:
        yield _finding("settings", "warning", warning)
    operator, needs_store = Operator(app), True
    try:
        if not is_enabled(app):
            message = "throttle_enabled is False, so nothing is throttled."
            yield Finding("settings", "warning", message, "Remove it, unless you are uninstalling.")
        needs_store = bool(throttled) and is_enabled(app)
        yield from _store(app, operator, deep, repair)
    except ThrottleError as error:
        name = "store" if isinstance(error, StoreUnavailable) else "settings"
        yield _finding(name, "fault" if needs_store else "warning", str(error))


def _finding(name: str, level: Level, text: str) -> Finding:
    message, _, fix = text.rpartition(". ")  # Our errors and warnings end in their fix.
    return Finding(name, level, f"{message}.", fix) if message else Finding(name, level, fix)


def _declarations(tasks: Mapping[str, ThrottledTask]) -> Iterator[Finding]:
    if tasks:
        yield Finding("declarations", "ok", f"The app has {counted(len(tasks), 'throttled task')}.")
    else:
        fix = "Check -A, and that the app's `include` or `imports` names the tasks' modules."
        yield Finding("declarations", "warning", "No task of this app is @throttled.", fix)


def _store(app: Any, operator: Operator, deep: bool, repair: bool) -> Iterator[Finding]:
    found = list(_server(operator.store))
    yield from found
    if found[0].level == "fault":
        return
    known = operator.directory()
    layout = known.layout
    yield from shard_checks.examine(app, known)
    for store in shard_checks.other_servers(layout):
        for each in _server(store):
            if each.level != "ok":
                yield replace(each, message=f"{store}, on one of its servers: {each.message}")
    if deep or repair:
        yield from server.invariants(layout.answering(), repair)
        known = operator.directory()
    else:
        yield from server.set_aside(layout.answering())
    yield server.clock(known.stored.clock_behind)
    yield from workers(known, known.workers())
    statuses = operator.status()
    yield from disagreements(statuses)
    yield from pauses(statuses)
    yield from results(app, statuses)
    yield from dropped_failed_jobs(operator.dropped())
    yield from deploy_checks.examine(app, layout, known.stored, statuses)


def _server(store: Store) -> Iterator[Finding]:
    info, place = server.read_info(store), str(store.address)
    if info is None:
        message = "The store forbids INFO, so its eviction policy and persistence are unknown."
        yield Finding("store", "warning", message, "Allow INFO, or check those two by hand.")
        yield from server.replicas(store, {})
        return
    yield (found := server.version(info, place))
    if found.level != "fault":
        yield from (server.eviction(info), *server.memory(info), server.persistence(info, place))
        yield from server.replicas(store, info)


def dropped_failed_jobs(dropped: Mapping[str, Dropped]) -> Iterator[Finding]:
    for task, each in dropped.items():
        if each.seconds_ago < 86400:
            yield Finding(
                "failed jobs",
                "warning",
                f"{counted(each.count, 'failed job')} of {task} had to be dropped, the latest "
                f"{short_span(round(each.seconds_ago))} ago. Those can no longer be replayed.",
                "Replay or forget what `celery throttle failed` lists, or raise "
                "throttle_failed_max. They also take at most 128 MiB, or a tenth of maxmemory.",
            )


def workers(known: Directory, live: Sequence[Workers]) -> list[Finding]:
    """Find held jobs that no live worker would take."""
    held: Counter[tuple[str, str]] = Counter()
    for lane in known.lanes:
        if not any(lane.queue in each.queues and lane.task in each.tasks for each in live):
            held[lane.queue, lane.task] += lane.held
    found, unattended = [], Counter[str]()
    for (queue, task), count in sorted(held.items()):
        jobs = f"Queue {queue} has {counted(count, 'held job')} of {task}"
        if home := known.new_home(task, queue, live):
            message = f"{jobs} and no live worker for them. The task now goes to queue {home}."
            fix = f"Run `requeue {quote(task)} --queue {quote(home)}`."
        elif any(queue in each.queues for each in live):
            message = f"{jobs}, and none of its live workers has that task."
            fix = f"Deploy the task again, or run `purge {quote(task)}`."
        else:
            unattended[queue] += count
            continue
        found.append(Finding("workers", "fault", message, fix))
    for queue, count in unattended.items():
        message = f"Queue {queue} has {counted(count, 'held job')} and no live worker."
        fix = (
            f"Start a worker with -Q {queue} and throttling enabled, or run `requeue`, with "
            "--queue if its tasks have moved."
        )
        found.append(Finding("workers", "fault", message, fix))
    return found or [Finding("workers", "ok", "No held job lacks a live worker.")]


def disagreements(statuses: Sequence[RuleStatus]) -> Iterator[Finding]:
    for status in statuses:
        if sides := "; ".join(map(str, status.disagreement)):
            message = f"Live workers disagree on {status.name}: {sides}. The lower limit holds."
            fix = "If no deploy is under way, give each environment its own throttle_prefix."
            yield Finding("workers", "warning", message, fix)


def pauses(statuses: Sequence[RuleStatus]) -> Iterator[Finding]:
    for status in statuses:
        if any(pause.remaining is None for pause in status.pauses):
            message = f"{status.name} has a pause with no end."
            yield Finding("pauses", "warning", message, "Run `resume` once its reason has passed.")


def results(app: Any, statuses: Sequence[RuleStatus]) -> list[Finding]:
    """A chord needs its first results to last until its last job has run."""
    conf = app.conf
    if not conf.result_backend:
        return []
    if isinstance(app.backend, RedisBackend):
        return [Finding("results", "ok", "Workers keep the results that a held chord needs.")]
    found = []
    for setting in ("result_expires", "result_chord_expires"):
        value = conf.get(setting)
        life = value.total_seconds() if isinstance(value, timedelta) else float(value or 0)
        for status in statuses:
            wait = (status.oldest_wait or 0) + (status.time_to_drain or 0)
            if 0 < life < wait:
                message = (
                    f"The backlog of {status.name} lasts about {short_span(wait)}, but "
                    f"{setting} is {short_span(life)}. A chord over these jobs would fail with "
                    "ChordError, since its first results expire."
                )
                fix = f"Raise {setting} well above {short_span(wait)}, or keep results in Redis."
                found.append(Finding("results", "warning", message, fix))
    return found or [Finding("results", "ok", "Results outlast today's backlogs.")]

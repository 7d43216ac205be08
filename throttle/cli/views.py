"""Snapshots as lines for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from throttle import formatting
from throttle.cli import outlooks
from throttle.cli.findings import Finding
from throttle.cli.options import lasting
from throttle.cli.screen import labelled, line, table
from throttle.formatting import (
    LIMIT_SOURCES,
    NO_END,
    WAITS,
    counted,
    key_text,
    number,
    pause_note,
    quota_text,
    shard_text,
    short_span,
    sourced,
    stuck_text,
)
from throttle.store.admin.snapshots import (
    Change,
    Explanation,
    FailedJob,
    Forecast,
    HeldJob,
    KeyStatus,
    OverrideStatus,
    PauseStatus,
    QueueStatus,
    RuleStatus,
)

MOST_NOTES = 3
NO_RULES = "No rules: no task of this app is @throttled, and the store knows of none."

_LEVELS = {"ok": "green", "warning": "yellow", "fault": "bold red"}


def describe_pause(pause: PauseStatus) -> str:
    task = f"task {pause.task} " if pause.task else ""
    key = "" if pause.all_keys else f"key {key_text(pause.key)} "
    state = "backing off after a RetryAfter" if pause.automatic else "paused"
    note = pause_note(**vars(pause))
    text = f"{task}{key}{state} {lasting(pause.remaining, 'until resumed')}"
    return f"{text}, {note}" if note else text


def describe_override(override: OverrideStatus, declared: str) -> str:
    key = "" if override.all_keys else f"key {key_text(override.key)} "
    until = lasting(override.remaining, "until cleared")
    return f"{key}overridden from {declared} to {override.limit} {until}"


def _controls(status: RuleStatus, most: int | None) -> list[Text]:
    """Those for all keys come first, since they matter most."""
    found = [(each.all_keys, describe_pause(each), "yellow") for each in status.pauses] + [
        (each.all_keys, describe_override(each, status.declared_limit), "magenta")
        for each in status.overrides
    ]
    found.sort(key=lambda each: not each[0])
    notes = [line(text, style) for _, text, style in found[:most]]
    listed = sum(not is_all for is_all, _, _ in found[:most])
    if (more := status.key_pauses + status.key_overrides - listed) > 0:
        notes.append(line(f"and {more:,} more: `keys` with this rule's name lists them", "dim"))
    return notes


def _states(status: RuleStatus) -> Iterator[Text]:
    """Say why the limit is what it is, and why the backlog does not move."""
    if status.missing:
        yield line(f"these figures leave out {' and '.join(status.missing)}: no answer", "red")
    if status.failed:
        yield line(f"{counted(status.failed, 'failed job')}: `failed` lists them", "yellow")
    if status.moving:
        yield line("moving to another shard, and paused until it is there", "yellow")
    yield from outlooks.sources(status)
    if status.disagreement:
        yield line("live workers disagree, so the lower limit holds:", "yellow")
        yield from (line(f"  {side}", "yellow") for side in status.disagreement)
    if status.batch_size:
        size, pace = number(status.batch_size, 3), number(status.batches_out, 2)
        yield line(f"in batches of {size} on average, {pace} a second", "magenta")
    if status.callers:
        yield line(f"{counted(status.callers, 'caller')} waiting in acquire or spend", "yellow")
    if status.quota:
        yield line(quota_text(**vars(status.quota)), "magenta")
    for each in [each for each in status.busiest_keys if each.quota][:MOST_NOTES]:
        yield line(f"key {key_text(each.key)}: {quota_text(**vars(each.quota))}", "magenta")
    if not status.enforced:
        held = counted(status.totals["would_hold"], "job")
        wait = short_span(status.would_wait)
        yield line(f"not enforced: it would have held {held}, lately for up to {wait}", "yellow")
    yield from outlooks.backlog(status)


def rules(
    width: int,
    statuses: Sequence[RuleStatus],
    charts: Mapping[str, list[Text]] | None = None,
    most_notes: int | None = MOST_NOTES,
) -> list[Text]:
    if not statuses:
        return [line(NO_RULES)]
    headings = ("Rule", "Limit", ">Held", ">Running", ">In/s", ">Out/s", ">Oldest", ">Drain")
    rows = [
        (
            each.name,
            each.limit + (" per machine" if each.per_host else " per key" if each.keyed else ""),
            f"{each.held:,}",
            f"{each.running:,}",
            number(each.rate_in, 2),
            number(each.rate_out, 2),
            short_span(each.oldest_wait),
            outlooks.drain(each),
        )
        for each in statuses
    ]
    notes = [
        [*_controls(each, most_notes), *_states(each), *(charts or {}).get(each.name, [])]
        for each in statuses
    ]
    return table(width, headings, rows, notes)


def rule_in_full(console: Console, status: RuleStatus) -> list[Text]:
    totals = [f"{count:,} {outcome}" for outcome, count in status.totals.items() if count]
    starts = status.waits.get("+Inf")
    facts = {
        "Kind": status.kind,
        "Tasks": ", ".join(status.tasks),
        "Shard": shard_text(status.shard, status.ways),
        "Max waiting": "" if status.max_waiting is None else f"{status.max_waiting:,}",
        "Drain set by": status.drain_rule or "",
        "Totals": ", ".join(totals),
        "Mean wait": short_span(status.total_wait / starts) if starts else "",
    }
    lines = [*rules(console.width, [status], most_notes=None), line(), *_facts(console, facts)]
    if status.busiest_keys:
        lines += [line(), *keys(console.width, "Busiest keys", status.busiest_keys)]
    return lines


def unattended(statuses: Sequence[QueueStatus]) -> list[Text]:
    """An estimate means nothing without a worker, so say when there is none."""

    def waiting(queue: QueueStatus) -> str:
        held = [counted(queue.held, "held job")] if queue.held else []
        depth = queue.broker_depth
        return ", ".join([*held, f"{counted(depth, 'message')} in the broker"] if depth else held)

    return [
        line(f"Queue {each.name} has {waiting(each)} and no live worker.", "red")
        for each in statuses
        if each.unattended
    ]


def queues(width: int, statuses: Sequence[QueueStatus]) -> list[Text]:
    rows = [
        (
            each.name,
            f"{each.held:,}",
            f"{each.workers:,}",
            "yes" if each.needs_worker else "no",
            formatting.count(each.broker_depth),
        )
        for each in statuses
    ]
    missing = dict.fromkeys(part for each in statuses for part in each.missing)
    notes = [line(f"These figures leave out {part}: no answer.", "red") for part in missing]
    headings = ("Queue", ">Held", ">Workers", "Needs a worker", ">In the broker")
    return [*table(width, headings, rows), *notes]


def jobs(width: int, held: Sequence[HeldJob]) -> list[Text]:
    rows = [
        (
            job.task_id,
            f"{job.place:,}",
            f"due in {short_span(job.due_in)}" if job.due_in else short_span(job.waited),
            job.queue,
            ", ".join(dict.fromkeys(map(key_text, job.keys.values()))),
        )
        for job in held
    ]
    headings = ("Task id", ">Place", ">Waited", "Queue", "Key" if any(r[4] for r in rows) else "")
    return table(width, headings, rows, [[_call(job, width - 2)] for job in held])


def failed(width: int, found: Sequence[FailedJob]) -> list[Text]:
    rows = [
        (
            job.task_id,
            job.failed_at,
            job.reason,
            f"{job.deliveries:,}",
            ", ".join(dict.fromkeys(map(key_text, job.keys.values()))),
        )
        for job in found
    ]
    key = "Key" if any(row[4] for row in rows) else ""
    notes = [[_call(job, width - 2), line(job.error)] for job in found]
    return table(width, ("Task id", "Failed at", "Reason", ">Deliveries", key), rows, notes)


def _call(job: HeldJob | FailedJob, width: int) -> Text:
    parts = [part for part in (job.task, job.args, job.kwargs) if part not in ("", "()", "{}")]
    call = line(" ".join(parts), "dim")
    call.truncate(max(width, len(job.task) + 20), overflow="ellipsis")
    return call


def explanation(console: Console, found: Explanation) -> list[Text]:
    start = f"in about {short_span(found.starts_in)}, at {found.starts_at}"
    facts = {
        "Job": found.task_id,
        "Task": found.task,
        "Queue": found.queue,
        "Why": WAITS.get(found.reason, found.reason),
        "Rule": found.rule or "",
        "Key": key_text(found.key) if found.keyed else "",
        "Limit": sourced(found.limit or "", found.limit_source),
        "Pause": describe_pause(found.pause) if found.pause else "",
        "Quota": quota_text(**vars(found.quota)) if found.quota else "",
        "Place": f"{found.place:,} in its line",
        "Waited": short_span(found.waited),
        "Starts": _no_end(found.no_start_reason) if found.starts_in is None else start,
    }
    return _facts(console, facts)


def forecast(console: Console, found: Forecast) -> list[Text]:
    when = f"in about {short_span(found.ends_in)}, at {found.ends_at}, if no more arrive"
    end = when if found.ends_in else "now"
    facts = {
        "Jobs": f"{found.jobs:,}",
        "Ends": _no_end(found.reason) if found.ends_in is None else end,
        "Set by": found.rule or ("" if found.reason or not found.ends_in else "no rule"),
        "Apart": stuck_text(found.stuck, found.stuck_keys) if found.stuck_keys else "",
        "Note": " ".join(found.notes),
    }
    return _facts(console, facts)


def _no_end(reason: str | None) -> str:
    return f"unknown. {NO_END.get(reason or '', '')}".rstrip()


def keys(width: int, title: str, statuses: Sequence[KeyStatus]) -> list[Text]:
    def state(each: KeyStatus) -> str:
        parts = [describe_pause(replace(pause, all_keys=True)) for pause in each.pauses]
        parts = parts or ["paused"] * each.paused
        if each.override:
            to = "" if each.override.limit == each.limit else f"to {each.override.limit} "
            parts.append(f"overridden {to}{lasting(each.override.remaining, 'until cleared')}")
        if each.limit_source not in ("declared", "override"):
            parts.append(LIMIT_SOURCES[each.limit_source])
        if each.set_limit and each.limit_source != "set":
            parts.append(f"set to {each.set_limit}")
        if each.callers:
            parts.append(f"{counted(each.callers, 'caller')} waiting")
        if each.quota:
            parts.append(quota_text(**vars(each.quota)))
        if each.would_wait is not None:
            parts.append(f"would wait {short_span(each.would_wait)}")
        return ", ".join(parts)

    rows = [(key_text(each.key), f"{each.held:,}", each.limit, state(each)) for each in statuses]
    return table(width, (title, ">Due", "Limit", ""), rows)


def changes(width: int, found: Sequence[Change]) -> list[Text]:
    rows = [(each.at, each.action, each.by) for each in found]
    keys = ["" if each.all_keys else f", key {key_text(each.key)}" for each in found]
    notes = [[line(f"{x.target}{key}: {x.detail}")] for x, key in zip(found, keys, strict=True)]
    return table(width, ("When", "What", "By"), rows, notes)


def _facts(console: Console, facts: Mapping[str, str]) -> list[Text]:
    indent = max(map(len, facts)) + 2
    return [
        each
        for label, text in facts.items()
        if text
        for each in labelled(console, line(label, "bold"), text, indent)
    ]


def findings(console: Console, found: Sequence[Finding]) -> list[Text]:
    lines = []
    for each in found:
        lines += labelled(console, line(each.level, _LEVELS[each.level]), each.message, 9)
        if each.fix:
            lines += labelled(console, line(), f"Fix: {each.fix}", 9)
    levels = [each.level for each in found]
    counts = [counted(levels.count(level), level) for level in ("fault", "warning")]
    return [*lines, line(), line(f"{', '.join(counts)}.", "bold")]

"""What `status` says of where a rule's limit comes from, and of where its backlog is going."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from throttle.cli.options import lasting
from throttle.cli.screen import line
from throttle.formatting import (
    LIMIT_SOURCES,
    NO_END,
    counted,
    growth_text,
    key_limits_text,
    schedule_text,
    short_span,
    stuck_text,
)
from throttle.store.admin.snapshots import RuleStatus


def sources(status: RuleStatus) -> Iterator[Text]:
    if status.limit_source not in ("declared", "override"):
        source = f"{LIMIT_SOURCES[status.limit_source]}, from {status.declared_limit}"
        yield line(source, "magenta")
    if schedule := status.schedule:
        pause = f"paused by the schedule {lasting(schedule.changes_in, 'for over a week')}"
        yield line(pause if schedule.paused else schedule_text(**vars(schedule)), "magenta")
    if status.keyed and status.adaptive:
        yield line("each key adapts, so this is only its ceiling", "magenta")
    if status.key_limits:
        yield line(key_limits_text(**vars(status.key_limits)), "magenta")
    if status.set_limits:
        yield line(f"a limit is set for {counted(status.set_limits, 'key')}", "magenta")


def drain(status: RuleStatus) -> str:
    if status.paused:
        return "paused"
    return "growing" if status.growth else short_span(status.time_to_drain or None)


def backlog(status: RuleStatus) -> Iterator[Text]:
    if status.growth:
        end = f", and ends in {short_span(status.time_to_drain)} if no more arrive"
        yield line(growth_text(status.growth) + (end if status.time_to_drain else ""), "yellow")
    if status.stopped_by:
        yield line(f"stopped by the pause of {', '.join(status.stopped_by)}", "yellow")
    elif status.drain_reason and not (status.drain_reason == "paused" and status.pauses):
        yield line(f"no end in sight. {NO_END[status.drain_reason]}", "yellow")
    if status.stuck_keys:
        yield line(f"the drain leaves out {stuck_text(status.stuck, status.stuck_keys)}", "yellow")

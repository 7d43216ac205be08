"""What a rule's schedule says now, and next."""

from __future__ import annotations

from throttle.rules.limits import Limit
from throttle.rules.schedules import phase_at
from throttle.store.admin.snapshots import ScheduleStatus

WEEK = 7 * 86400 * 10**6
MOST_PHASES = 20


def schedule_status(declared: Limit, now: float) -> ScheduleStatus | None:
    """`now` is a Unix time. Entries that follow each other with the same limit are as one."""
    if not (during := declared.during):
        return None
    crons, start = [cron for cron, _ in during], round(now * 1e6)

    def read(time: int) -> tuple[str | None, int]:
        phase = phase_at(time, crons, declared.during_tz or "UTC")
        limit = declared if phase.entry is None else during[phase.entry][1]
        return str(limit) if limit else None, phase.end

    limit, ends = read(start)
    for _ in range(MOST_PHASES):
        following, its_end = read(ends)
        if following != limit:
            return ScheduleStatus(limit, (ends - start) / 1e6, following)
        if ends - start > WEEK:
            break
        ends = its_end
    return ScheduleStatus(limit, None, limit)

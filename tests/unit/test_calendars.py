from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from throttle.rules.calendars import SECOND, windows_at

STEP = 900


def boundaries_by_watching_the_clock(start, end, period, zone):
    """A boundary is where the wall clock shows a multiple of the period, or jumps over one."""

    def wall(time):
        return time + int(datetime.fromtimestamp(time, zone).utcoffset().total_seconds())

    return [
        time
        for time in range(start, end, STEP)
        if wall(time) % period == 0 or wall(time) // period > wall(time - STEP) // period
    ]


@pytest.mark.parametrize("hours", [0.25, 1, 2, 6, 12, 24])
@pytest.mark.parametrize(
    ("tz", "day"),
    [
        ("America/Los_Angeles", "2026-03-08"),
        ("America/Los_Angeles", "2026-11-01"),
        ("Australia/Lord_Howe", "2026-10-04"),  # Its clocks move by half an hour.
        ("Australia/Lord_Howe", "2026-04-05"),
        ("America/Santiago", "2026-09-06"),  # It skips midnight.
        ("Asia/Kathmandu", "2026-01-01"),
    ],
)
def test_windows_match_the_wall_clock(tz, day, hours):
    period = int(hours * 3600)
    noon = int(datetime.fromisoformat(f"{day}T12:00+00:00").timestamp())
    edges = boundaries_by_watching_the_clock(
        noon - 4 * 86400, noon + 4 * 86400, period, ZoneInfo(tz)
    )
    for now in range(noon - 2 * 86400, noon + 86400, STEP + 37):
        start, end, length = (
            each // SECOND for each in windows_at(now * SECOND, period * SECOND, tz)
        )
        assert start <= now < end
        assert list(range(start, end + 1, length)) == [t for t in edges if start <= t <= end]

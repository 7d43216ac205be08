from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from throttle import InvalidRule
from throttle.rules.schedules import MINUTE, clean_cron, phase_at

WEEKLY = ["* 22-23,0-5 * * *", "* 5-11 * * mon"]  # 2030-01-07 is a Monday.


def micros(text):
    return int(datetime.fromisoformat(f"{text}+00:00").timestamp()) * 10**6


@pytest.mark.parametrize(
    ("crons", "tz", "start", "end", "entry", "previous"),
    [
        (WEEKLY, "UTC", "2030-01-06 22:00", "2030-01-07 06:00", 0, None),
        (WEEKLY, "UTC", "2030-01-07 06:00", "2030-01-07 12:00", 1, 0),
        (WEEKLY, "UTC", "2030-01-07 12:00", "2030-01-07 22:00", None, 1),
        (["7 * * * *"], "Asia/Kathmandu", "2030-01-07 12:22", "2030-01-07 12:23", 0, None),
        (["* 22-1 * * *"], "UTC", "2030-01-06 22:00", "2030-01-07 02:00", 0, None),
        # As in Celery, a day of the month and a weekday must both match.
        (["* * 1-7 * mon"], "UTC", "2030-01-07 00:00", "2030-01-08 00:00", 0, None),
        (["* * * * 7"], "UTC", "2030-01-06 00:00", "2030-01-07 00:00", 0, None),
        (["* * * * 5-7"], "UTC", "2030-01-04 00:00", "2030-01-07 00:00", 0, None),
        (["* 3 * * 0-7"], "UTC", "2030-01-09 03:00", "2030-01-09 04:00", 0, None),
        (["* * 9 dec-january *"], "UTC", "2030-01-09 00:00", "2030-01-10 00:00", 0, None),
        # No 2 o'clock in March, and two in October.
        (["* 2 * * *"], "Europe/Berlin", "2030-03-30 02:00", "2030-04-01 00:00", None, 0),
        (["* 2 * * *"], "Europe/Berlin", "2030-10-27 00:00", "2030-10-27 02:00", 0, None),
    ],
)
def test_a_phase_is_the_same_from_its_first_moment_to_its_last(
    crons, tz, start, end, entry, previous
):
    start, end = micros(start), micros(end)
    for now in start, (start + end) // 2, end - 1:
        assert phase_at(now, crons, tz) == (start, end, entry, previous)


@pytest.mark.parametrize(("cron", "entry"), [("* * * * *", 0), ("* * 29 2 *", None)])
def test_it_looks_at_most_8_days_each_way(cron, entry):
    now, day = micros("2030-06-01 12:07"), 1440 * MINUTE
    phase = phase_at(now, [cron], "UTC")
    assert (phase.entry, phase.previous) == (entry, entry)
    assert 7 * day < now - phase.start <= 8 * day
    assert 7 * day < phase.end - now <= 8 * day


@pytest.mark.parametrize(
    ("tz", "day"),
    [
        *[("Australia/Lord_Howe", day) for day in ("2030-04-06", "2030-10-05")],
        *[("Pacific/Chatham", day) for day in ("2030-04-06", "2030-09-28")],
    ],
)
def test_every_minute_agrees_with_the_wall_clock_where_it_changes_oddly(tz, day):
    now, offsets = micros(f"{day} 10:00"), set()
    last = now + 10 * 60 * MINUTE
    while now < last:
        phase = phase_at(now, ["10-49 1-3 * * *", "* 2 * * *"], tz)
        for moment in range(now, min(phase.end, last), MINUTE):
            local = datetime.fromtimestamp(moment // 10**6, ZoneInfo(tz))
            first = 10 <= local.minute <= 49 and 1 <= local.hour <= 3
            assert phase.entry == (0 if first else 1 if local.hour == 2 else None)
            offsets.add(local.utcoffset() // timedelta(minutes=1))
        now = phase.end
    assert len(offsets) == 2


@pytest.mark.parametrize("rest", ["9-17 * * *", "22 * * *", "* * * sat"])
def test_a_single_minute_is_an_error_that_says_what_to_write(rest):
    with pytest.raises(InvalidRule) as caught:
        clean_cron(f"0 {rest}")
    for meant in f"* {rest}", f"0-0 {rest}":
        assert f'"{clean_cron(meant)}"' in str(caught.value)

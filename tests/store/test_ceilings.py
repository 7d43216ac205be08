"""Where a limit comes from: one table for limits/effective.lua and for forecast/ceilings.py.

The forecast is made once, at the start. The store is asked when each moment has come.
"""

from math import inf
from typing import NamedTuple

import pytest

from throttle import LeakyBucket
from throttle.forecast.ceilings import stretch_at
from throttle.rules.kinds import spec_of
from throttle.store.admin.limiters import read_limiters, to_limiter
from throttle.store.wire.tokens import to_token

PAUSED, UNLIMITED = 0, inf
SECOND_MINUTE = "1 * * * *"


class Case(NamedTuple):
    rates: dict  # Starts a minute, by seconds from the start. The rule declares 10.
    options: dict | None = None
    size: str | None = None  # What the key's jobs give.
    overrides: tuple = ()  # Each is a rate, a key or None, and a duration.
    set_limit: str | None = None


CASES = {
    "declared": Case({0: 10, 500: 10}),
    "a schedule replaces the declared limit": Case(
        {0: 10, 59: 10, 60: 20, 119: 20, 120: 10}, {"during": {SECOND_MINUTE: "20/min"}}
    ),
    "the first entry of a schedule wins": Case(
        {0: 30, 60: 20}, {"during": {SECOND_MINUTE: "20/min", "0-1 * * * *": "30/min"}}
    ),
    "a schedule has its own time zone": Case(
        {0: 20, 59: 20, 60: 10}, {"during": {"30 * * * *": "20/min"}, "tz": "Asia/Kolkata"}
    ),
    "a job's size beats the schedule": Case(
        {0: 5, 60: 5}, {"during": {SECOND_MINUTE: "20/min"}}, "5/min"
    ),
    "a job may lift the limit": Case({0: UNLIMITED, 60: UNLIMITED}, size="unlimited"),
    "a schedule may lift the limit": Case(
        {0: 10, 60: UNLIMITED, 120: 10}, {"during": {SECOND_MINUTE: "unlimited"}}
    ),
    "an override may lift the limit": Case(
        {0: UNLIMITED, 30: 10}, overrides=[("unlimited", None, 30)]
    ),
    "a key's declared limit beats the schedule": Case(
        {0: 4, 60: 4}, {"during": {SECOND_MINUTE: "20/min"}, "limits": {"ann": "4/min"}}
    ),
    "another key's declared limit does nothing": Case({0: 10}, {"limits": {"bob": "4/min"}}),
    "a job's size beats a key's declared limit": Case(
        {0: 5}, {"limits": {"ann": "4/min"}}, "5/min"
    ),
    "an override beats a key's declared limit": Case(
        {0: 7, 30: UNLIMITED}, {"limits": {"ann": "unlimited"}}, overrides=[("7/min", None, 30)]
    ),
    "a set limit beats a job's size, a declared limit and the schedule": Case(
        {0: 6, 60: 6},
        {"during": {SECOND_MINUTE: "20/min"}, "limits": {"ann": "4/min"}},
        "5/min",
        set_limit="6/min",
    ),
    "an override of the rule beats a set limit": Case(
        {0: 7, 30: UNLIMITED}, overrides=[("7/min", None, 30)], set_limit="unlimited"
    ),
    "an override beats the schedule until it ends": Case(
        {0: 7, 89: 7, 90: 20, 120: 10},
        {"during": {SECOND_MINUTE: "20/min"}},
        overrides=[("7/min", None, 90)],
    ),
    "an override beats a job's size": Case(
        {0: 7, 30: 5}, size="5/min", overrides=[("7/min", None, 30)]
    ),
    "an override beats a job that lifts the limit": Case(
        {0: 7, 30: UNLIMITED}, size="unlimited", overrides=[("7/min", None, 30)]
    ),
    "a key's override beats the rule's": Case(
        {0: 3, 30: 7, 60: 10}, overrides=[("3/min", "ann", 30), ("7/min", None, 60)]
    ),
    "a key's override outlasts the rule's": Case(
        {0: 3, 30: 3, 60: 10}, overrides=[("3/min", "ann", 60), ("7/min", None, 30)]
    ),
    "another key's override does nothing": Case({0: 10}, overrides=[("3/min", "bob", 30)]),
    "a scheduled pause beats everything": Case(
        {0: 7, 60: PAUSED, 120: 7},
        {"during": {SECOND_MINUTE: "paused"}},
        "5/min",
        [("7/min", "ann", None)],
    ),
    # The forecast climbs in 16 steps, and these moments are in the middle of one.
    "a warm-up climbs from a tenth": Case({45: 3.53125, 85: 5.78125, 160: 10}, {"warm_up": 160}),
    "a warm-up lowers an override": Case(
        {45: 7.0625, 160: 20}, {"warm_up": 160}, overrides=[("20/min", None, None)]
    ),
    "a warm-up lowers a job's size": Case({45: 14.125, 160: 40}, {"warm_up": 160}, "40/min"),
    "an adaptive limit begins at a tenth": Case({0: 1}, {"adapt": True}),
}


def in_store(found):
    if "paused_by_schedule" in found:
        return PAUSED
    limit = found["limit"]
    return UNLIMITED if limit.get("unlimited") else limit["count"] / limit["period"] * 60e6


def in_forecast(stretch):
    if not stretch.ceiling:
        return PAUSED if stretch.is_paused else UNLIMITED
    return stretch.share * stretch.ceiling.count / stretch.ceiling.period * 60


@pytest.mark.parametrize("name", CASES)
def test_the_store_and_the_forecast_agree(world, name):
    case = CASES[name]
    options = case.options or {}
    rule = LeakyBucket("10/min", key="user", sized_by="size", name="r", margin=0, **options)
    world.task("send", rule)
    for rate, key, duration in case.overrides:
        world.control("override", "r", rate, duration=duration, **({"key": key} if key else {}))
    world.control("set_limit", "r", case.set_limit, key="ann")
    world.send("send", 100, user="ann", size=case.size)

    def read():
        [(found, _)] = read_limiters(world.store, [("r", to_token("ann"), ())], with_state=True)
        return found

    limiter = to_limiter("r", to_token("ann"), spec_of(rule).limit, read())
    forecast, store = {}, {}
    for moment in case.rates:
        forecast[moment] = in_forecast(stretch_at(limiter, world.epoch, moment))
        world.run(moment - world.now)
        store[moment] = in_store(read())
    assert store == pytest.approx(case.rates)
    assert forecast == pytest.approx(case.rates)

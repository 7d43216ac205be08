"""Keys, reset, enforce, the record of changes, and what snapshots say of moving limits."""

import random
from math import inf

import pytest

from tests.store.test_failed_jobs import reject
from tests.support.world import Worker, make_plan
from throttle import (
    Concurrency,
    FixedWindow,
    InvalidRule,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.store.admin import integrity
from throttle.store.poll import Pause


@pytest.fixture
def operator(world):
    connection = world.throttler._connection
    operator = Operator(connection.app, connection)
    return operator


@pytest.fixture
def keyed(world):
    world.task("t", LeakyBucket("1/h", key="user", name="r"))
    return world.throttler


def test_keys_come_in_stable_pages(world, keyed):
    odd = [None, "", "a", "a b", "a|b", "ab", ("eu", "7"), "é", "*"]
    held, limited = [*odd, *(f"h{n}" for n in range(300))], [f"o{n}" for n in range(130)]
    random.Random(0).shuffle(held)
    world.send_each("t", [{"user": key, "priority": n} for key in held for n in (0, 0, 1)])
    for key in limited:
        keyed.override("r", "2/h", key=key)
    keyed.pause("t", key="p")
    keyed.pause("r", key="a", duration=60)
    whole = keyed.keys("t", limit=1000)
    assert sorted(repr(each.key) for each in whole) == sorted(map(repr, [*held, *limited, "p"]))
    paged = keyed.keys("r", limit=1)
    while page := keyed.keys("r", after=paged[-1], limit=37):
        paged += page
    assert paged == whole
    assert keyed.keys("r", after=whole[5].key, limit=3) == whole[6:9]

    def found(match, **options):
        return [each.key for each in keyed.keys("r", match=match, **options)]

    assert sorted(found("a")) == ["a", "a b", "ab", "a|b"]
    assert found("a", after=found("a")[1]) == found("a")[2:]
    assert found("eu") == found('["eu", "7') == [("eu", "7")]
    assert (found("nu"), found("*"), found("o129"), found("zz")) == ([None], ["*"], ["o129"], [])
    by_key = {each.key: each for each in whole}
    assert (by_key["a"].held, by_key["a"].paused, by_key["a"].pauses[0].remaining) == (2, True, 60)
    assert (by_key["o1"].limit, by_key["o1"].limit_source) == ("2/h", "override")
    assert (by_key["p"].paused, by_key["p"].pauses[0].task) == (True, "t")
    status = world.status("r")
    assert (status.key_overrides, status.key_pauses, len(status.overrides)) == (130, 2, 100)
    assert status.overrides == world.status("r").overrides


@pytest.mark.parametrize("keys", [True, False])
def test_keys_may_keep_their_own_controls(world, keyed, keys):
    for key in (ALL, "a", "b"):
        keyed.pause("r", key=key)
        keyed.override("r", "2/h", key=key)
    keyed.pause("t", key="c")
    assert keyed.resume("r", keys=keys) == 3 * keys
    assert keyed.clear_override("r", keys=keys) == 2 * keys
    status = world.status("r")
    assert (status.paused, status.limit) == (False, "1/h")
    assert (len(status.pauses), len(status.overrides)) == ((0, 0) if keys else (3, 2))
    assert keyed.resume("r", key="a") == keyed.clear_override("r", key="a") == int(not keys)
    with pytest.raises(InvalidRule, match="True or False"):
        keyed.resume("r", keys="no")


@pytest.mark.parametrize(
    "rule",
    [
        lambda **options: TokenBucket("2/day", burst=2, **options),
        lambda **options: FixedWindow("2/day", **options),
        lambda **options: SlidingLog("2/day", **options),
        lambda **options: SlidingWindow("2/day", **options),
    ],
)
def test_reset_forgets_what_was_spent(world, rule):
    world.task("t", rule(key="user", name="r[1]*"))
    world.task("u", rule(name="whole"))
    world.send("u", 9)
    for user in "ab":
        world.send("t", 9, user=user)
    world.run(1)
    world.control("reset", "t", key="a")
    assert [job.arguments["user"] for job in world.run(1)] == ["a", "a"]
    world.control("reset", "r[1]*")
    assert sorted(job.arguments["user"] for job in world.run(1)) == ["a", "a", "b", "b"]
    world.control("pause", "whole")
    world.control("reset", "whole")
    assert not world.run(1)
    world.control("resume", "whole")
    assert len(world.run(1)) == 2
    assert integrity.check(world.store) == []


def test_reset_leaves_running_jobs_their_permits(world):
    world.task("t", Concurrency(2, name="r"))
    world.send("t", 5, duration=10)
    world.run(1)
    world.control("reset", "r")
    assert (world.run(5), len(world.run(5))) == ([], 2)
    assert integrity.check(world.store) == []


def test_reset_forgets_what_was_learnt(world):
    world.task("t", LeakyBucket("100/s", adapt=True, name="r"))
    world.send("t", 100)
    world.run(10)
    assert world.status("r").limit_per_second > 20
    world.control("reset", "r")
    assert (world.status("r").limit, world.status("r").limit_source) == ("10/s", "adapted")


def test_enforcement_is_switched_live(world):
    world.task("t", LeakyBucket("10/s", key="user", name="r", margin=0))
    world.send("t", 101, user="a")
    assert (world.status("r").enforced, world.status("r").would_wait) == (True, None)
    world.control("enforce", "r", False)
    assert len(world.run(0.001)) == 100
    status = world.status("r")
    assert (status.enforced, status.totals["would_hold"]) == (False, 100)
    assert status.would_wait == pytest.approx(10)
    [key] = status.busiest_keys
    assert (key.key, key.held, key.would_wait) == ("a", 0, pytest.approx(10, abs=0.01))
    world.run(1)
    world.control("enforce", "r")
    world.send("t", 50, user="a")
    assert len(world.run(0.95)) == 9


def test_changes_are_recorded_with_the_value_before(world, keyed, operator):
    ann = operator.acting_as("Ann ☃")
    job = world.send("t", 4)
    ann.pause("r")
    world.run(60)
    keyed.pause("r", duration=600)
    ann.resume("t")
    ann.override("r", "5/h", key=None, duration=90)
    ann.override("r", "7/h")
    ann.reset("r", key="a")
    ann.enforce("r", False)
    ann.enforce("r")
    world.plans["t"] = make_plan("t", LeakyBucket("2/h", key="user", name="r", max_waiting=9))
    world.task("other", LeakyBucket("1/s"))
    ann.clear_override("r", keys=True)
    ann.pause("other")
    job = world.send("t", 3, eta=1000)
    ann.cancel(job.id)
    count = ann.purge("t")
    found = keyed.changes("r")[::-1]
    assert [(each.action, each.target, each.detail) for each in found] == [
        ("pause", "r", "paused until resumed (was not paused)"),
        ("pause", "r", "paused for 10 min (was paused until resumed)"),
        ("resume", "t", "was paused for 10 min"),
        ("override", "r", "from 1/h to 5/h for 1 min 30 s"),
        ("override", "r", "from 1/h to 7/h"),
        ("reset", "r", "forgot what was spent and learnt"),
        ("enforce", "r", "from on to off"),
        ("enforce", "r", "from off to on"),
        ("deploy", "r", "from 1/h to 2/h, max_waiting from none to 9, which ended its override"),
        ("clear-override", "r", "from 2/h to 2/h, and ended those of 1 key"),
        ("cancel", "t", f"revoked {job.id}"),
        ("purge", "t", f"revoked {count} jobs"),
    ]
    assert (found[0].by, found[0].at) == ("Ann ☃", "2027-01-15T08:00:00+00:00")
    assert "@" in found[1].by
    assert found[1].at == "2027-01-15T08:01:00+00:00"
    assert [(each.all_keys, each.key) for each in found[3:6]] == [
        (False, None),
        (True, None),
        (False, "a"),
    ]
    assert [each.action for each in keyed.changes(limit=3)] == ["purge", "cancel", "pause"]


def test_the_last_thousand_changes_are_kept(keyed):
    for key in range(1003):
        keyed.pause("r", key=key)
    assert [each.key for each in keyed.changes(limit=1000)] == [*map(str, range(1002, 2, -1))]


def test_a_back_off_is_told_from_a_pause(world, operator):
    world.task("t", LeakyBucket("1/s", name="r"), LeakyBucket("5/s", name="other"))
    job = world.send("t", duration=inf)
    world.finish(job, "deferred", Pause(30, ["r"]))
    assert [(each.automatic, each.remaining) for each in world.status("r").pauses] == [(True, 30)]
    assert (world.status("other").stopped_by, world.status("r").stopped_by) == (["r"], [])
    assert "replaces a back-off with 30 s left" in operator.warnings("pause", "r", duration=5)[0]
    assert operator.warnings("pause", "r", duration=30) == []
    operator.pause("r", duration=30)
    assert [each.automatic for each in world.status("r").pauses] == [False]


def test_a_key_with_failed_jobs_is_not_taken_for_a_slip(world, keyed, operator):
    reject(world, "t", user="Acme")
    assert operator.warnings("resume", "r", key="Acme") == []
    assert "may be mistyped" in operator.warnings("resume", "r", key="acne")[0]


def test_what_an_operator_is_told(world, keyed, operator):
    world.send("t", 3, user="Acme")
    world.send("t", user="Acme", eta=100)
    assert (operator.count("r"), operator.count("r", key="Acme")) == ({"t": 3}, {"t": 3})
    assert operator.warnings("pause", "r", key="Acme") == []
    assert operator.warnings("pause", "r", key="acne") == [
        "acne may be mistyped: no job with this key is held now. Did you mean Acme?"
    ]
    with pytest.raises(InvalidRule, match=r"write 2500 or 2\.5"):
        operator.override("r", "2.500/day")
    for slip in ({"duration": 0}, {"duration": "0s"}, {"key": "  "}):
        with pytest.raises(InvalidRule):
            operator.pause("r", **slip)
        with pytest.raises(InvalidRule):
            operator.override("r", "2/h", **slip)
    operator.pause("r")
    assert "a pause with no end" in operator.warnings("pause", "r", duration=60)[0]
    assert operator.resume("r", key="Acme") == 0
    assert operator.remaining_pauses("r", key="Acme") == [
        "r still has a pause: paused until resumed."
    ]


def test_a_purge_stops_when_told(world, keyed, operator):
    world.send("t", 301)
    seen = []
    done = operator.purge_gradually(
        "t", progress=lambda *step: seen.append(step), goes_on=lambda: len(seen) < 2
    )
    assert (done, seen, world.status("r").held) == (100, [(50, 300), (100, 300)], 200)


def test_history_has_units_and_the_limit_as_it_moved(world, operator):
    world.task("t", LeakyBucket("500/s", cost=250, name="r", margin=0))
    world.send("t", 100)
    world.run(2.9)
    world.control("override", "r", "1000/s")
    world.run(3.1)
    [(status, history)] = operator.status_with_history("r", 6)
    assert (history.units_arrived[:2], history.units_started[0]) == ([25_000, 0], 500)
    assert (history.units_started[-1], history.limits[:2], history.limits[-2:]) == (
        1000,
        [500, 500],
        [1000, 1000],
    )
    assert status.units_out == pytest.approx(250 * status.rate_out)


def test_a_schedule_shows_as_the_source(world):
    during = {"1 * * * *": "9/s", "2-3 * * * *": "paused"}
    world.task("t", LeakyBucket("1/s", during=during, name="r"))
    seen = []
    for _ in range(3):
        status = world.status("r")
        seen.append((status.limit, status.limit_source, status.limit_ends_in, status.paused))
        world.run(60)
    assert seen == [
        ("1/s", "declared", 60, False),
        ("9/s", "schedule", 60, False),
        ("1/s", "declared", 120, True),
    ]


def test_listing_large_jobs_reads_few_at_a_time(make_world, monkeypatch):
    world = make_world(Worker(slots=0))
    world.task("t", LeakyBucket("1/h"))
    for _ in range(12):
        _job, new = world._make("t", None)
        new.message += b" " * 400_000
        world.poll(world.worker, [new])
    sizes, call = [], world.store.call

    def measured(*arguments):
        found, blobs = call(*arguments)
        sizes.append(sum(map(len, blobs)))
        return found, blobs

    monkeypatch.setattr(world.store, "call", measured)
    assert [job.place for job in world.throttler.jobs("t")] == [*range(1, 13)]
    assert max(sizes) < 1_500_000

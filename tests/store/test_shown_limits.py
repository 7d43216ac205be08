"""The limit that a status, its history and an override's message give is the one in force."""

import pytest

from tests.support.world import Worker, make_plan
from throttle import Concurrency, KeyLimits, LeakyBucket, ScheduleStatus, SlidingLog, TokenBucket
from throttle.client.operator import Operator
from throttle.store.poll import Pause


def operator_of(world):
    connection = world.throttler._connection
    return Operator(connection.app, connection)


def limits(world, seconds):
    [(_, history)] = operator_of(world).status_with_history("r", seconds)
    return history.limits


def test_an_adaptive_rule_gives_its_keys_range(world):
    world.task("t", rule := LeakyBucket("300/s", key="user", adapt=True, name="r"))
    assert (world.status(rule).adaptive, world.status(rule).key_limits) == (True, None)
    world.send("t", user="well")
    world.finish(world.send("t", user="weak", duration=1), "deferred", Pause(1))
    world.run(1.5)
    status = world.status(rule)
    assert (status.limit, status.held) == ("300/s", 0)
    assert status.key_limits == KeyLimits("25.5/s", "30/s", ["adapted"])


def test_keys_that_their_jobs_size_give_their_range(world):
    world.task("t", rule := Concurrency(3, key="user", sized_by="size", name="r"))
    world.send_each("t", [{"user": size, "size": size} for size in (10, "unlimited", 2)])
    assert world.status(rule).key_limits == KeyLimits("2 at once", "unlimited", ["job"])


def test_limits_that_are_declared_for_keys_give_their_range_unless_overridden(world):
    rule = LeakyBucket("5/s", key="user", limits={"a": "7/s", "b": "9/s"}, name="r")
    world.task("t", rule)
    assert world.status(rule).key_limits == KeyLimits("5/s", "9/s", ["declared"])
    world.control("override", "r", "1/s")
    assert world.status(rule).key_limits is None


def test_the_source_and_the_next_change_under_a_schedule(world):
    during = {"1 * * * *": "9/s", "2 * * * *": "9/s", "3-4 * * * *": "paused"}
    world.task("t", LeakyBucket("5/s", during=during, name="r"))

    def shown(moment):
        world.run(moment - world.now)
        status = world.status("r")
        return status.limit, status.limit_source, status.limit_ends_in, status.schedule

    assert shown(0) == ("5/s", "declared", 60, ScheduleStatus("5/s", 60, "9/s"))
    assert shown(60) == ("9/s", "schedule", 120, ScheduleStatus("9/s", 120, None))
    assert shown(190) == ("5/s", "declared", 110, ScheduleStatus(None, 110, "5/s"))
    world.control("override", "r", "50/s", duration=600)
    assert shown(200) == ("50/s", "override", 590, ScheduleStatus(None, 100, "5/s"))
    world.control("override", "r", "50/s")
    assert shown(300) == ("50/s", "override", None, ScheduleStatus("5/s", 3360, "9/s"))


def test_a_schedule_that_is_far_off_gives_no_time(world):
    world.task("t", LeakyBucket("5/s", during={"* * 1 jun *": "9/s"}, name="r"))
    status = world.status("r")
    assert (status.limit_ends_in, status.schedule) == (None, ScheduleStatus("5/s", None, "5/s"))


@pytest.mark.parametrize("key", [None, "user"])
@pytest.mark.parametrize("has_worker", [True, False])
def test_an_idle_rules_past_has_each_override(world, key, has_worker):
    world.task("t", LeakyBucket("5/s", key=key, name="r", margin=0))
    if not has_worker:  # Nothing then carries out an override's timer.
        world.stop(world.worker)
    world.run(4)
    world.control("override", "r", "50/s", duration=3)
    world.run(2)
    assert limits(world, 6) == [5] * 4 + [50] * 2
    world.run(3)
    assert limits(world, 9) == [5] * 4 + [50] * 3 + [5] * 2
    for limit in ("7/s", "unlimited", "8/s"):
        world.control("override", "r", limit)
        world.run(1)
    world.control("clear_override", "r")
    world.run(1)
    assert limits(world, 13) == [5] * 4 + [50] * 3 + [5] * 2 + [7, None, 8, 5]


def test_an_idle_adaptive_rules_past(world):
    world.task("t", LeakyBucket("10/s", adapt=True, name="r", margin=0))
    world.run(3)
    world.control("override", "r", "50/s", duration=3)
    world.run(9)
    assert limits(world, 12) == [1] * 3 + [5] * 3 + [1] * 6


def test_an_idle_rules_past_has_its_schedule_and_its_deploys(make_world):
    def version(rate):
        rule = LeakyBucket(rate, during={"1 * * * *": "9/s"}, name="r", margin=0)
        return Worker(plans={"t": make_plan("t", rule)})

    world = make_world(version("5/s"))
    world.run(130)
    assert limits(world, 130) == [5] * 60 + [9] * 60 + [5] * 10
    world.control("override", "r", "7/s")
    world.run(2)
    world.stop(world.worker)
    world.add(version("2/s"))
    world.run(3)
    assert limits(world, 135) == [5] * 60 + [9] * 60 + [5] * 10 + [7] * 2 + [2] * 3


@pytest.mark.parametrize(
    ("options", "key", "said"),
    [
        ({}, {}, []),
        ({"adapt": True}, {}, ["That is its ceiling. In force is 5/s, adapted to the downstream."]),
        ({"warm_up": 60}, {}, ["That is its ceiling. In force is 5/s, lowered while it warms up."]),
        ({"adapt": True, "key": "user"}, {"key": "a"}, ["That is its ceiling. In force is 5/s"]),
        ({"adapt": True, "key": "user"}, {}, ["That is each key's ceiling"]),
        ({"enforce": False}, {}, ["r is not enforced"]),
        ({"during": {"* * * * *": "paused"}}, {}, ["It is paused"]),
    ],
)
def test_an_override_says_what_will_be_in_force(world, options, key, said):
    world.task("t", LeakyBucket("10/s", name="r", **options))
    world.send("t", eta=99)
    world.control("override", "r", "50/s", **key)
    found = operator_of(world).after_override("t", "50/s", **key)
    assert [each[: len(start)] for each, start in zip(found, said, strict=True)] == said


@pytest.mark.parametrize(
    ("rule", "small", "enough"),
    [
        (TokenBucket("9/s", burst=9, name="r"), "9/s, burst 0.5", "9/s, burst 1"),
        (SlidingLog("9/s", cost="cost", name="r"), "4/s", "5/s"),
        (Concurrency(9, cost=2, name="r"), 1, 2),
    ],
)
@pytest.mark.parametrize("jobs", [1, 20])
def test_an_override_that_would_stop_jobs_is_known_beforehand(world, rule, small, enough, jobs):
    world.task("t", rule)
    world.send("t", jobs, cost=5, duration=1)
    world.run(1.5)
    operator = operator_of(world)
    assert "they will wait" in operator.too_small("r", small)[0]
    assert operator.too_small("r", enough) == []


def test_a_queue_stays_in_sight_when_its_only_worker_has_gone(make_world):
    world = make_world(Worker(), Worker(queue="mail"))
    world.task("t", LeakyBucket("1/s", name="r"))
    world.stop(world.workers[1])
    queues = operator_of(world).read_queues()
    assert (queues.names, queues.without_workers) == (["mail", "q"], ["mail"])
    assert [each.name for each in queues.with_depths({"mail": 0, "q": 3}).statuses] == ["q"]
    listed = queues.with_depths({"mail": 200, "q": 3}).statuses
    assert [(x.broker_depth, x.unattended) for x in listed] == [(200, True), (3, False)]

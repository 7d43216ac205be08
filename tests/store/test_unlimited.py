"""A limit of "unlimited", and `limits=`."""

from collections import Counter

import pytest

from tests.support.world import Worker, make_plan
from throttle import (
    Concurrency,
    FixedWindow,
    Host,
    InvalidRule,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)

KINDS = [LeakyBucket, TokenBucket, FixedWindow, SlidingWindow, SlidingLog, Concurrency]


def rule_of(kind, limit, **options):
    return kind(limit, name="r", **options, **({"burst": 1} if kind is TokenBucket else {}))


def one_a_second(kind):
    return 1 if kind is Concurrency else "1/s"


def starts_by_user(world):
    return Counter(job.arguments["user"] for job in world.started)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unlimited_rule_runs_freely_and_counts_until_it_is_overridden(world, kind):
    world.task("send", rule_of(kind, " Unlimited", cost="cost"))
    world.send("send", 100, cost=50)
    world.run(2)
    status = world.status("r")
    assert (status.limit, status.limit_source, status.limit_per_second) == (
        "unlimited",
        "declared",
        None,
    )
    assert status.totals["started"] == 100
    world.run(60)
    world.control("override", "r", one_a_second(kind))
    world.send("send", 50, duration=1)
    assert world.throttler.forecast("r").jobs > 45
    world.run(9.5)
    assert 109 <= len(world.started) <= 110
    assert world.throttler.changes()[0].detail.startswith("from unlimited to 1")
    world.control("clear_override", "r")
    world.run(0.1)
    assert len(world.started) == 150


@pytest.mark.parametrize("kind", KINDS)
def test_an_unlimited_rule_can_be_paused(world, kind):
    world.task("send", rule_of(kind, "unlimited"))
    world.control("pause", "r", duration=10)
    job = world.send("send", 20)
    assert world.throttler.explain(job.id).starts_in == pytest.approx(10, abs=0.1)
    world.run(11)
    assert world.times() == [10] * 20


@pytest.mark.parametrize("kind", KINDS)
def test_an_override_lifts_a_limit_and_leaves_no_debt(world, kind):
    world.task("send", rule_of(kind, one_a_second(kind)))
    world.send("send", 100, duration=1)
    world.control("override", "r", "unlimited", duration=5)
    world.run(6)
    assert len(world.started) == 100
    assert world.throttler.changes()[0].detail.endswith("to unlimited for 5 s")
    world.send("send", 50, duration=1)
    world.run(9.5)
    assert 109 <= len(world.started) <= 110


@pytest.mark.parametrize("kind", KINDS)
def test_single_keys_have_the_limits_that_are_declared_for_them(world, kind):
    more = 3 if kind is Concurrency else ("3/s", 3) if kind is TokenBucket else "3/s"
    limits = {7: more, ("a", 1): "unlimited", "none": None}
    world.task("send", rule_of(kind, one_a_second(kind), key="user", limits=limits))
    for user in ("7", ("a", "1"), "none"):
        world.send("send", 60, user=user, duration=1)
    world.run(9.5)
    starts = starts_by_user(world)
    assert (starts[("a", "1")], starts["7"] // 3, starts["none"]) == pytest.approx(
        (60, 10, 10), 0.1
    )


def test_a_machine_has_the_limit_that_is_declared_for_it(make_world):
    world = make_world(Worker(host="big"), Worker(host="small"))
    world.task("send", Concurrency(1, key=Host(), limits={"big": 4}))
    world.send("send", 20, duration=10)
    world.run(1)
    assert Counter(job.worker.host for job in world.started) == {"big": 4, "small": 1}


def test_a_job_must_fit_the_limit_of_its_own_key(world):
    limits = {"large": ("1/s", 50), "small": ("1/s", 2)}
    world.task("send", TokenBucket("1/s", burst=10, key="user", cost="cost", limits=limits))
    assert world.send("send", user="large", cost=50).starts
    assert world.send("send", user="small", cost=5).discard.reason == "invalid"


@pytest.mark.parametrize(
    "limited",
    [
        {"rate": "1/s"},
        {"rate": "unlimited", "limits": {"ann": "1/s"}},
        {"rate": "1/s", "limits": {"bob": "9/s"}},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "free", [{"rate": "unlimited"}, {"rate": "1/s", "limits": {"ann": "unlimited"}}], ids=str
)
@pytest.mark.parametrize("order", [1, -1])
def test_while_workers_disagree_a_key_has_the_lower_limit(world, limited, free, order):
    old, new = (LeakyBucket(**x, key="user", name="r", margin=0) for x in [limited, free][::order])
    world.task("send", old)
    world.add(Worker(plans={"send": make_plan("send", new)}))
    world.send("send", 50, user="ann")
    world.run(9.5)
    assert len(world.started) == 10


def test_a_deploy_says_that_limits_changed_without_naming_their_keys(world):
    world.task("send", LeakyBucket("1/s", key="user", limits={"secret": "2/s", "b": "2/s"}))
    world.task("send", LeakyBucket("1/s", key="user", limits={"b": "2/s", "secret": "3/s"}))
    assert [each.detail for each in world.throttler.changes()] == ["the limits of 1 key"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None, "limits": {"a": "1/s"}}, "needs key="),
        ({"limits": ["a"]}, "must map"),
        ({"limits": dict.fromkeys(range(201), "1/s")}, "use Throttler.set_limit"),
        ({"limits": {"a": "1/s", "b": "fast"}}, "entry 2 of limits=.*not a rate"),
        ({"limits": {7: "1/s", "7": "2/s"}}, "twice"),
        ({"limits": {b"a": "1/s"}}, "a key is text"),
        ({"limits": {"a": "1/s"}, "cost": 2}, "could ever pass"),
        ({"limits": {"a": "1/s"}, "reserve": 1}, "leaves jobs nothing"),
    ],
)
def test_limits_are_checked_when_they_are_declared(options, message):
    with pytest.raises(InvalidRule, match=message):
        SlidingLog("5/s", **{"key": "user", **options})

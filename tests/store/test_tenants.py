"""Sizes, weights, machines, repeats, overflow, signals, and urgent callers."""

from collections import Counter
from math import inf

import pytest

from tests.support.world import Worker
from throttle import (
    BacklogFull,
    Concurrency,
    FixedWindow,
    Host,
    InvalidJob,
    InvalidRule,
    LeakyBucket,
    RateLimited,
    SlidingLog,
    TokenBucket,
    Unique,
)


def leaky(rate, **options):
    return LeakyBucket(rate, margin=0, **options)


def sized(world, kind=LeakyBucket, **options):
    world.task("sync", kind("1/min", key="user", sized_by="plan", margin=0, **options))


def times(jobs):
    return [job.started_at for job in jobs]


def test_each_key_has_the_limit_that_its_jobs_carry(world):
    sized(world)
    plans = {"a": "2/s", "b": "1/s", "c": None, "d": "unlimited"}
    jobs = {u: world.send_each("sync", [{"user": u, "plan": p}] * 3) for u, p in plans.items()}
    world.run(200)
    assert [times(jobs[user])[-1] for user in "abcd"] == pytest.approx([1, 2, 120, 0])
    assert world.leftovers() == []


def test_the_newest_job_sets_the_limit_for_those_held(world):
    sized(world)
    jobs = world.send_each("sync", [{"plan": "1/min"}] * 101)
    world.run(5)
    jobs.append(world.send("sync", plan="10/s"))
    world.run(11)
    assert world.started == jobs
    assert jobs[-1].started_at == pytest.approx(15, abs=0.11)


def test_a_deployed_selector_sizes_the_jobs_that_are_held(world):
    world.task("sync", leaky("1/h", key="user", sized_by=lambda user: "1/h"))
    world.send("sync", 5)
    world.run(1)
    world.task("sync", leaky("1/h", key="user", sized_by=lambda user: "20/s"))
    assert len(world.run(1)) == 4


def test_a_job_that_does_not_fit_its_own_size_changes_nothing(world):
    sized(world, TokenBucket, burst=10, cost="cost")
    jobs = world.send_each("sync", [{"plan": ("1/s", 2)}] * 4)
    large = world.send("sync", plan=("1/h", 1), cost=2)
    world.run(5)
    assert isinstance(large.discard.error, InvalidJob)
    assert times(jobs) == pytest.approx([0, 0, 1, 2])


def test_an_override_beats_a_size_which_may_have_another_calendar(world):
    sized(world, FixedWindow, name="api")
    world.send("sync", 9, plan="2/10s")
    world.run(15)
    world.control("override", "api", "1/h", key=0, duration=20)
    world.run(30)
    assert world.times() == [0, 0, 10, 10, 35, 35, 40, 40]


@pytest.mark.parametrize("key", [None, "bot"], ids=["unkeyed", "one busy key"])
@pytest.mark.parametrize("weights", [(3, 1), (300, 100), (0.003, 0.001)])
def test_values_get_turns_in_proportion_to_their_weights(world, key, weights):
    world.task("send", leaky("100/s", key=key), fair_by="group", weight="weight")
    world.send("send", 150, group="a", weight=weights[0])
    world.send("send", 200, group="b", weight=weights[1])
    world.run(5)
    for first in (0, 37, 90):
        shares = Counter(job.arguments["group"] for job in world.started[first : first + 100])
        assert abs(shares["a"] - 75) <= 2
    assert world.times()[-1] == pytest.approx(3.49)
    assert world.leftovers() == []


def test_an_idle_value_saves_nothing_and_the_newest_weight_holds(world):
    world.task("send", leaky("100/s"), fair_by="group", weight="weight")
    world.send("send", 600, group="a", weight=1)
    world.run(2)
    world.send("send", 300, group="b", weight=1)
    assert abs(Counter(job.arguments["group"] for job in world.run(1))["b"] - 50) <= 1
    world.send("send", group="b", weight=4)
    assert abs(Counter(job.arguments["group"] for job in world.run(1))["b"] - 80) <= 2


@pytest.mark.parametrize("key", [None, "bot"], ids=["unkeyed", "one busy key"])
def test_each_fair_by_value_has_a_turn_against_other_tasks(world, key):
    rule = leaky("100/s", key=key, name="api")
    world.task("tenants", rule, fair_by="group")
    world.task("other", rule)
    world.send_each("tenants", [{"group": n % 4} for n in range(400)])
    world.send("other", 200)
    assert abs(Counter(job.task for job in world.run(2))["other"] - 40) <= 3


@pytest.mark.parametrize("shared", [[], ["100/s"]], ids=["alone", "with a shared rule"])
def test_each_machine_has_its_own_limit(make_world, shared):
    dying = [Worker(host="a", slots=2, lease=6, dies_at=2) for _ in range(2)]
    world = make_world(*dying, *(Worker(host="b", slots=2, lease=6) for _ in range(2)))
    world.task("render", Concurrency(2, key=Host()), *shared)
    jobs = world.send_each("render", [{"duration": 10}] * 10)
    world.run(1)
    assert Counter(job.worker.host for job in world.started) == {"a": 2, "b": 2}
    world.run(100)
    assert {job.worker.host for job in jobs} == {"b"}
    assert max(job.starts[-1] for job in jobs) == pytest.approx(40, abs=0.1)


def test_one_machine_can_be_steered(make_world):
    world = make_world(Worker(host="a"), Worker(host="b"), Worker(host="c"))
    world.task("render", Concurrency(2, key=Host(), name="machine"))
    world.send("render", 20, duration=5)
    world.run(1)
    world.control("override", "machine", 4, key="a")
    world.control("pause", "machine", key="b")
    assert Counter(job.worker.host for job in world.run(4.5)) == {"a": 2 + 2, "c": 2}


def test_an_override_must_leave_jobs_more_than_the_reserve(world):
    world.task("send", SlidingLog("100/min", reserve=20, name="api"))
    with pytest.raises(InvalidRule, match="20 in reserve"):
        world.control("override", "api", "20/min")


def repeat(world, moments, **fields):
    jobs = []
    for moment in moments:
        world.run(moment - world.now)
        jobs.append(world.send("sync", id=1, **fields))
    return jobs


def test_only_the_last_of_a_flurry_runs_once_it_is_quiet(world):
    world.task("sync", "100/s", unique=Unique("id", quiet="5s"))
    jobs = repeat(world, [0, 1, 2])
    world.run(20)
    assert [job.starts for job in jobs] == [[], [], [7]]
    assert [(job.discard.reason, job.discard.into) for job in jobs[:2]] == [
        ("merged", jobs[1].id),
        ("merged", jobs[2].id),
    ]
    assert world.leftovers() == []


@pytest.mark.parametrize(("keep", "runs"), [("first", 0), ("last", 9)])
def test_within_caps_the_quiet_time(world, keep, runs):
    world.task("sync", "100/s", unique=Unique("id", quiet=5, within=10, keep=keep))
    jobs = repeat(world, [n + 0.0 for n in range(10)])
    world.run(20)
    assert (world.started, world.times()) == ([jobs[runs]], [10])


def test_a_repeat_takes_the_first_ones_place_unless_that_has_begun(world):
    world.task("sync", leaky("1/s"), unique="id")
    jobs = world.send_each("sync", [{"id": n, "duration": 5} for n in (1, 1, 2, 3, 2)])
    world.run(20)
    assert world.started == [jobs[0], jobs[1], jobs[4], jobs[3]]
    assert world.throttler.explain(jobs[2].id) is None


def test_repeats_take_no_memory(world):
    world.task("sync", "1/s", unique="id")
    world.control("pause", "sync")

    def size(count):
        world.send_each("sync", [{"id": n % 10} for n in range(count)])
        world.run(1)
        lasting = [key for key in world.stored_keys() if not key.startswith(("history", "owner"))]
        return sum(len(world.store.client.dump(world.store.prefix + key)) for key in lasting)

    few = size(100)
    assert size(1000) < 1.1 * few
    assert world.status("sync").held == 10


def test_some_jobs_never_merge(world):
    world.task("sync", leaky("1/s"), unique="id")
    first = world.send("sync", id=1, duration=inf)
    world.send_each("sync", [{"id": 1}, {"id": 1, "may_merge": False}, {"id": 1, "eta": 0.5}])
    world.finish(first, "rejected")
    world.send("sync", id=1, priority=1)
    assert world.status("sync").held == 5


def dropping(world, **options):
    world.task("send", leaky("1/s", max_waiting=2, overflow="drop-oldest", name="api", **options))
    world.control("pause", "api")


@pytest.mark.parametrize("key", [None, "user"])
def test_the_oldest_make_way(world, key):
    dropping(world, key=key)
    jobs = [world.send("send") for _ in range(5)]
    world.control("resume", "api")
    world.run(5)
    assert world.started == jobs[3:]
    assert all(isinstance(job.discard.error, BacklogFull) for job in jobs[:3])
    assert world.leftovers() == []


def test_only_what_may_be_dropped_is(world):
    dropping(world)
    high, low = (world.send("send", priority=priority) for priority in (0, 5))
    kept = world.send("send", priority=9, refusable=False)
    middle = world.send("send", priority=3)
    refused = world.send("send", priority=7)
    world.run(1)
    assert [bool(job.discard) for job in (high, low, kept, middle, refused)] == [
        *(False, True, False, False, True)
    ]


def test_a_limiter_says_when_it_is_reached_and_cleared(make_world):
    world = make_world(Worker(), Worker(), Worker())
    world.task("send", leaky("1/min", key="user", name="api"))
    world.send_each("send", [{"user": user} for user in "aab"])
    world.run(59)
    assert world.signals == [("limit_reached", "api", "a")]
    world.run(100)
    assert world.signals[1:] == [("limit_cleared", "api", "a")]


def test_a_limiter_sends_one_pair_in_ten_seconds(world):
    world.task("send", leaky("10/s", name="api"))
    for _ in range(15):
        world.send("send", 2)
        world.run(1)
    assert world.signals == [("limit_reached", "api", None), ("limit_cleared", "api", None)] * 2


def ask_until_granted(world, rule, patience, granted, **options):
    caller, deadline = world.caller(rule, **options), world.now + patience

    def ask():
        if (wait := caller.ask(deadline - world.now, 0.25)) is None:
            granted.append(world.now)
            world.wake()
        else:
            world.at(world.now + wait + 0.001, ask)

    ask()


@pytest.mark.parametrize("ahead", [0, 0.02])
def test_urgent_callers_go_first(make_world, ahead):
    world, rule, granted = make_world(Worker(ahead=ahead)), leaky("10/s", name="api"), []
    world.task("send", rule)
    world.send("send", 200, priority=-9)
    world.run(0.03)
    for _ in range(20):
        ask_until_granted(world, rule, 0.15, granted, urgent=True)
        world.run(0.5)
    assert len(granted) == 20
    assert 79 <= len(world.started) <= 81


def test_a_reserve_is_for_urgent_callers_and_costs_jobs_no_rate(world):
    rule = TokenBucket("500/s", burst=6000, reserve=2000, cost="cost", margin=0, name="api")
    world.task("send", rule)
    world.send("send", 200, cost=100)
    assert len(world.started) == 40
    assert len(world.run(10)) == 50
    assert not world.allows(rule, cost=1500)
    assert world.allows(rule, cost=1500, urgent=True)
    assert isinstance(world.send("send", cost=4001).discard.error, InvalidJob)


@pytest.mark.parametrize(
    "rule", [SlidingLog("5/h", reserve=2, name="a"), Concurrency(5, reserve=2, name="b")], ids=repr
)
def test_other_rules_keep_a_reserve(world, rule):
    world.task("send", rule)
    world.send("send", 9, duration=inf)
    assert len(world.started) == 3
    assert [world.allows(rule, urgent=True) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("key", [None, "bot"], ids=["unkeyed", "one busy key"])
def test_constant_callers_do_not_starve_a_low_priority(world, key):
    rule, granted = leaky("10/s", key=key, name="api"), []
    world.task("send", rule)

    class Again(list):
        def append(self, time):
            granted.append(time)
            world.at(time, lambda: ask_until_granted(world, rule, inf, self))

    for _ in range(3):
        ask_until_granted(world, rule, inf, Again())
    world.send("send", 100, priority=9)
    world.run(10)
    assert len(world.started) >= 20
    assert len(granted) >= 40


@pytest.mark.parametrize("duration", [3600, None])
def test_a_caller_does_not_wait_out_a_pause_that_is_too_long(world, duration):
    rule = leaky("1/s", name="api")
    world.control("pause", rule, duration=duration)
    with pytest.raises(RateLimited):
        world.caller(rule).ask(5, 0.25)
    assert world.caller(rule).ask(inf, 0.25) == 0.1

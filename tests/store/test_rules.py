"""Windows, keys, costs, shared names and several rules at once."""

from collections import Counter
from datetime import datetime

import pytest

from tests.support.world import Worker
from throttle import (
    BacklogFull,
    Concurrency,
    FixedWindow,
    InvalidJob,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from throttle.store.producers import Place
from throttle.store.wire.jobs import NewJob


def most_within(times, length):
    return max(sum(start <= t < start + length - 1e-7 for t in times) for start in times)


@pytest.mark.parametrize(
    ("kind", "second"), [(FixedWindow, 1), (SlidingWindow, 1.8), (SlidingLog, 1.8)]
)
def test_five_before_a_boundary_and_five_on_it(world, kind, second):
    world.task("send", kind("5/s", margin=0))
    world.run(0.8)
    world.send("send", 5)
    world.run(0.2)
    world.send("send", 5)
    world.run(5)
    assert world.times() == pytest.approx([0.8] * 5 + [second] * 5)


def test_two_logs_both_hold(world):
    world.task("send", SlidingLog("100/s", margin=0), SlidingLog("2/10ms", margin=0))
    world.send("send", 250)
    world.run(5)
    assert len(world.times()) == 250
    assert (most_within(world.times(), 1), most_within(world.times(), 0.01)) == (100, 2)


def test_an_idle_log_earns_nothing(world):
    world.task("send", SlidingLog("15/3s", margin=0))
    world.send("send")
    world.run(100)
    world.send("send", 60)
    world.run(20)
    assert Counter(world.times()) == {0: 1, 100: 15, 103: 15, 106: 15, 109: 15}


@pytest.mark.parametrize("order", [1, -1])
def test_a_bucket_with_a_log_in_either_order(world, order):
    world.task("send", *[LeakyBucket("5/s", margin=0), SlidingLog("8/10s", margin=0)][::order])
    world.send("send", 20)
    world.run(30)
    assert world.times() == pytest.approx([10 * (n // 8) + n % 8 / 5 for n in range(20)])


def test_a_long_log_finds_room_for_a_large_cost(world):
    rule = SlidingLog("1000/100s", cost="cost", margin=0, name="api")
    for step in range(1000):
        world.clock.now = step / 100
        assert world.allows(rule)
    for world.clock.now, cost, allowed in [
        (106.985, 700, False),
        (106.995, 700, True),
        (107, 2, False),
    ]:
        assert world.allows(rule, cost=cost) == allowed


def test_a_sliding_window_is_within_5_percent(world):
    world.task("send", SlidingWindow("50/s"), LeakyBucket("70/s", margin=0))
    world.send("send", 600)
    world.run(10)
    assert most_within(world.times(), 1.02) == 50
    assert 475 <= len(world.times()) <= 500


def test_a_fixed_window_resets_on_the_clock(world):
    world.task("send", FixedWindow("5/10s", margin=0))
    world.run(7)
    world.send("send", 12)
    world.run(30)
    assert Counter(world.times()) == {7: 5, 10: 5, 20: 2}


def test_a_fixed_window_starts_nothing_within_its_margin(world):
    world.task("send", FixedWindow("5/10s", margin=1))
    world.run(9.5)
    world.send("send")
    world.run(5)
    assert world.times() == [10]


@pytest.mark.parametrize(
    ("rate", "start", "end"),
    [
        ("1/day", "2026-03-08T08:00", "2026-03-09T07:00"),
        ("1/day", "2026-11-01T07:00", "2026-11-02T08:00"),
        ("1/week", "2026-03-04T12:00", "2026-03-09T07:00"),
        ("1/month", "2026-02-10T12:00", "2026-03-01T08:00"),
    ],
)
def test_windows_follow_the_calendar(make_world, rate, start, end):
    start, end = (datetime.fromisoformat(f"{each}+00:00").timestamp() for each in (start, end))
    world = make_world(epoch=start)
    world.task("send", FixedWindow(rate, tz="America/Los_Angeles", margin=0))
    world.send("send", 2)
    world.run(40 * 86400)
    assert world.times() == [0, end - start]


@pytest.mark.parametrize("split", [(25, 25), (50, 0)])
def test_two_queues_share_a_named_rule(make_world, split):
    world = make_world(Worker(), Worker("other"))
    rule = LeakyBucket("10/s", name="api", margin=0)
    for task, queue, count in zip("ab", ["q", "other"], split, strict=True):
        world.task(task, rule)
        if count:
            world.send(task, count, queue=queue)
    world.run(10)
    assert world.times() == pytest.approx([n / 10 for n in range(50)])


def test_a_blocked_job_is_charged_nothing(world):
    world.task("send", LeakyBucket("1/min", key="user"), SlidingLog("10/min"))
    world.send("send", 20, user="A")
    world.send_each("send", [{"user": user} for user in range(9)])
    world.run(1)
    assert Counter(job.arguments["user"] for job in world.started) == Counter(["A", *range(9)])


def test_tenants_take_turns(world):
    world.task("send", "10/s", fair_by="group")
    world.send("send", 1000, group="A")
    last = world.send("send", 5, group="B")
    world.run(3)
    assert world.started.index(last) < 11


def test_a_costly_job_is_not_overtaken(world):
    rule = TokenBucket("10/s", burst=10, cost="cost", name="api", margin=0)
    world.task("costly", rule)
    world.task("cheap", rule)
    world.send("cheap", cost=10)
    costly = world.send("costly", cost=10)
    for _ in range(40):
        world.run(0.05)
        world.send("cheap")
    assert costly.started_at == pytest.approx(1)


@pytest.mark.parametrize("block", ["paused", "spent"])
def test_a_job_that_is_blocked_elsewhere_saves_nothing(world, block):
    a, b = LeakyBucket("10/s", name="a", margin=0), FixedWindow("1/day", name="b")
    world.task("x", a, b)
    world.task("y", a)
    world.control("pause", "b") if block == "paused" else world.allows(b)
    x = world.send("x")
    world.send("y", 200)
    world.run(9.95)
    assert (len(world.times("y")), x.starts) == (100, [])
    world.control("resume", "b") if block == "paused" else world.run(86400)
    world.run(0.3)
    assert x.starts


@pytest.mark.parametrize("purged", [False, True])
def test_a_reply_passes_a_broadcast(world, purged):
    shared, chat = LeakyBucket("30/s", name="bot"), LeakyBucket("1/s", key="user", name="chat")
    world.task("news", shared, chat)
    world.task("reply", shared, chat)
    world.send_each("news", [{"user": user} for user in range(5000)])
    world.run(1)
    if purged:
        assert world.control("purge", "news") == 5000 - len(world.started)
    reply = world.send("reply", user="someone")
    world.run(0.2)
    assert world.ahead(reply) <= 2


def test_a_queue_without_a_worker_takes_no_allowance(make_world):
    world = make_world(Worker(), Worker("other", dies_at=0))
    world.task("send", LeakyBucket("10/s", margin=0))
    world.send("send", 50, queue="other")
    world.send("send", 50)
    world.run(10)
    assert world.times() == pytest.approx([n / 10 for n in range(50)])


@pytest.mark.parametrize(
    "rule",
    [
        TokenBucket("1/s", burst=300, cost="cost"),
        FixedWindow("300/h", cost="cost"),
        SlidingWindow("300/s", cost="cost"),
        SlidingLog("300/s", cost="cost"),
        Concurrency(300, cost="cost"),
    ],
    ids=repr,
)
def test_a_cost_that_can_never_fit_is_invalid(world, rule):
    world.task("send", rule)
    large, small = world.send_each("send", [{"cost": 301}, {"cost": 1}])
    assert isinstance(large.discard.error, InvalidJob)
    assert "301" in str(large.discard.error)
    assert (large.starts, small.starts) == ([], [0])


def test_cost_0_passes_a_blocked_and_paused_rule(world):
    world.task("send", LeakyBucket("1/h", cost="cost", name="api"))
    world.send("send", 3)
    world.control("pause", "api")
    assert world.send("send", cost=0).starts == [0]


def test_one_rule_under_two_keys_is_charged_for_both(world):
    world.task("pay", *(SlidingLog("2/h", key=key, name="account") for key in ("user", "bot")))
    to_self, blocked, other = world.send_each(
        "pay", [{"user": 1, "bot": 1}, {"user": 2, "bot": 1}, {"user": 2, "bot": 3}]
    )
    world.run(1)
    assert (to_self.starts, blocked.starts, other.starts) == ([0], [], [0])
    assert world.status("account").held == 1


def test_odd_keys_never_collide(world):
    keys = [
        *(
            "",
            " ",
            "*",
            "!",
            "|",
            "a|b",
            "a",
            "a:b",
            "{x}",
            "x{y}",
            "\n",
            "%7C",
            "\u00e9",
            "e\u0301",
            "\ud800",
        ),
        *(None, "None", ("a", "b"), "(a,b,)", ("a,b",), (("a",), "b"), (), ("",), (None,)),
        *("k" * 100_000, "k" * 100_000 + "x", "meta"),
    ]
    world.task("send", LeakyBucket("1/h", key="user"), fair_by="user")
    jobs = world.send_each("send", [{"user": key} for key in keys * 2])
    world.run(1)
    assert set(world.started) == set(jobs[: len(keys)])
    assert max(map(len, world.stored_keys())) < 1000
    for held in world.throttler.jobs("send"):  # The form that is shown names the same key.
        [key] = held.keys.values()
        assert world.control("purge", "send", key=key) == 1
    assert world.status("send").held == 0


def test_7_and_its_text_are_one_key(world):
    world.task("send", LeakyBucket("1/h", key="user"))
    world.send_each("send", [{"user": 7}, {"user": "7"}, {"user": 7.0}])
    assert len(world.run(1) + world.started) == 1


def test_max_waiting_refuses_the_overflow(world):
    world.task("send", LeakyBucket("1/s", key="user", max_waiting=100, name="api"))
    world.control("pause", "api")
    jobs = world.send_each("send", [{}] * 150)
    assert [bool(job.discard) for job in jobs] == [False] * 100 + [True] * 50
    error = jobs[-1].discard.error
    assert isinstance(error, BacklogFull)
    assert (error.rule, error.retry_after) == ("api", None)
    assert not world.send("send", user="other").discard
    assert not world.send("send", refusable=False).discard
    assert world.status("api").held == 102


@pytest.mark.parametrize("slots", [0, 2, 100])
def test_max_waiting_0_refuses_only_what_would_wait_for_the_rule(make_world, slots):
    world = make_world(Worker(slots=slots))
    world.task("send", TokenBucket("1/s", burst=10, max_waiting=0, margin=0))
    jobs = world.send_each("send", [{"duration": 1e6}] * 30)
    assert [bool(job.discard) for job in jobs] == [False] * 10 + [True] * 20
    assert jobs[-1].discard.error.retry_after == pytest.approx(1)


def test_a_place_that_no_worker_takes_in_lasts_an_hour(world):
    rule = LeakyBucket("1/s", max_waiting=1, name="api")
    world.task("send", rule)
    world.control("pause", "api")
    spec = world.plans["send"]
    job = NewJob("id", b"", spec.place("celery", 0, (), {}, {}))
    for world.clock.now, is_granted in [(0, True), (3599, False), (3601, True)]:
        refusal = Place(world.store, f"at{world.now}").ask(spec, job, last_try=True)
        assert (refusal is None) == is_granted


def test_a_delayed_job_is_judged_when_it_is_due(world):
    world.task("send", LeakyBucket("1/min", max_waiting=1))
    jobs = world.send_each("send", [{"eta": 5}] * 4)
    assert not any(job.discard for job in jobs)
    world.run(200)
    assert [bool(job.starts) for job in jobs] == [True, True, False, False]
    assert [job.discard.reason for job in jobs[2:]] == ["refused"] * 2
    assert world.leftovers() == []

"""`AnyOf`: which key a job or a caller gets, and what a refusal under one key does."""

import random
from collections import Counter
from itertools import pairwise
from math import inf

import pytest

from tests.support.world import Worker, World, make_plan
from throttle import (
    AnyOf,
    BacklogFull,
    Batch,
    Concurrency,
    FixedWindow,
    Host,
    InvalidJob,
    LeakyBucket,
    RateLimited,
    RetryAfter,
    SlidingLog,
    TokenBucket,
    TooManyDeliveries,
)
from throttle.rules.quotas import Quota
from throttle.store.admin import integrity
from throttle.store.permits import follow_job
from throttle.store.poll import Pause

KEYS = ("us", "eu", "ap")
REGION = AnyOf(*KEYS)
SIGNALS = "limit_reached", "limit_cleared"


class Regions(World):
    """Notes each start's key under the rule `api`. A key that is `down` refuses with RetryAfter."""

    def __init__(self, *args, **options):
        self.uses, self.down, self.refusal = [], {}, RetryAfter()
        super().__init__(*args, **options)

    def on_claim(self, worker, claim):
        job, at = self._find(claim), self.now + claim.delay
        job.key, job.refusals = claim.keys.get("api"), claim.returns + claim.refusals
        self.uses.append((round(at, 6), job.key))
        super().on_claim(worker, claim)

    def finish(self, job):
        job.has_succeeded = self.now >= self.down.get(job.key, 0)
        if job.has_succeeded:
            return super().finish(job)
        error = self.refusal
        seconds, names = error._seconds(job.refusals), error._names(lambda rule: rule.name)
        super().finish(job, "deferred", Pause(seconds, names, not error.delay, error.keep_place))

    def used(self, since=0, until=inf):
        return Counter(key for at, key in self.uses if since <= at < until)

    def keys(self):
        return [key for _, key in self.uses]


@pytest.fixture
def make_world(shared_redis):
    made = []

    def make(*workers, **options):
        made.append(Regions(shared_redis.url, *workers, **options))
        return made[-1]

    yield make
    assert not any(world.faults() for world in made)


def leaky(rate, key=REGION, **options):
    return LeakyBucket(rate, key=key, margin=0, **{"name": "api", **options})


def tokens(key=REGION, **options):
    return TokenBucket("10/s", burst=100, key=key, cost="cost", margin=0, name="api", **options)


def test_three_keys_give_the_sum_of_their_limits_and_each_keeps_its_own(world):
    world.task("ask", LeakyBucket("10/s", key=REGION, limits={"ap": "2/s"}, name="api"))
    world.send("ask", 120)
    world.run(5)
    assert 22 * 5 * 0.98 <= len(world.uses) <= 22 * 5 + 3
    for key, limit in {"us": 10, "eu": 10, "ap": 2}.items():
        times = [at for at, each in world.uses if each == key]
        assert min(last - first for first, last in zip(times, times[limit:], strict=False)) >= 1


def test_the_key_that_was_used_longest_ago_is_chosen_however_slow_the_traffic(world):
    world.task("ask", leaky("100/s"))
    world.task("other", leaky("100/s"))
    for task in ["ask", "other"] * 3:
        world.send(task)
        world.run(600)
    assert world.keys() == [*KEYS, *KEYS]


def test_in_order_uses_only_the_first_key_while_that_has_room(world):
    world.task("ask", leaky("10/s", AnyOf(*KEYS, in_order=True)))
    for _ in range(20):
        world.send("ask")
        world.run(0.11)
    assert world.used() == {"us": 20}
    world.send("ask", 2)
    assert world.keys()[20:] == ["us", "eu"]


def test_all_of_a_jobs_rules_have_room_under_its_key(world):
    world.task("ask", leaky("1/s"), Concurrency(1, key=REGION, limits={"eu": 3}), "100/s")
    world.send("ask", 9, duration=100)
    world.run(10)
    assert world.used() == {"us": 1, "eu": 3, "ap": 1}


def test_a_permit_that_comes_back_under_any_key_is_used_at_once(world):
    world.task("ask", Concurrency(1, key=REGION, name="api"))
    world.send_each("ask", [{"duration": seconds} for seconds in (9, 9, 0.3, 0.3, 9)])
    world.run(1)
    assert world.uses[3:] == [(0.3, "ap"), (0.6, "ap")]


def test_a_refund_under_any_key_is_used_at_once(world):
    world.task("ask", tokens())
    jobs = world.send_each("ask", [{"cost": 100, "duration": 9}] * 4)
    world.run(0.5)
    world.settle(jobs[2], "api", 0)
    world.run(0.1)
    assert world.uses[3:] == [(0.5, "ap")]


@pytest.mark.parametrize("kind", [TokenBucket, SlidingLog, FixedWindow])
def test_with_any_costs_a_job_starts_as_soon_as_some_key_has_room(world, kind):
    """One by one, so that each start can be checked against what callers of one key are told."""
    options = {"cost": "cost", "margin": 0, "name": "api"}
    options |= {"burst": 50} if kind is TokenBucket else {}
    world.task("ask", kind("50/10s", key=AnyOf(*range(6)), **options))
    one_key, draw = kind("50/10s", key="user", **options), random.Random(1)
    for _ in range(25):
        cost, waits = draw.randint(1, 50), []
        for key in range(6):
            caller = world.caller(one_key, user=key, cost=cost)
            waits.append(0 if caller.ask(inf, 0) is None else caller.retry_after)
            caller.give_up()
        job = world.send("ask", cost=cost)
        world.run(min(waits) + 1e-3)
        assert job.started_at <= world.now


def test_while_one_key_is_down_the_others_keep_their_rate_and_no_job_fails(world):
    world.task("ask", leaky("1/2s", limits={"ap": "1/4s"}))
    world.down = {"us": 60}
    jobs = world.send_each("ask", [{"duration": 0.05}] * 75)
    world.run(100)
    assert [world.used(until=60)[key] for key in ("eu", "ap")] == [30, 15]
    assert world.used(64, 74)["us"] == 5
    assert all(job.has_succeeded and not job.discard for job in jobs)


def test_a_job_outlasts_a_key_that_is_down_while_it_waits_for_a_slow_one(world):
    world.task("ask", leaky("10/s", AnyOf("eu", "us"), limits={"eu": "1/min"}))
    world.down, world.refusal = {"us": inf}, RetryAfter(1)
    job = world.send("ask", 2)
    world.run(61)
    assert job.has_succeeded
    assert world.used()["us"] > 26


@pytest.mark.parametrize("in_order", [False, True])
def test_a_refused_job_goes_on_at_once_under_another_key(world, in_order):
    pool = AnyOf(*KEYS, in_order=in_order)
    world.task("ask", leaky("1/s", pool), TokenBucket("5/s", burst=5, adapt=False, name="all"))
    world.down, world.refusal = {"us": inf, "eu": inf}, RetryAfter(30)
    world.send("ask")
    world.run(1)
    assert world.uses == [(0, "us"), (0, "eu"), (0, "ap")]
    assert not world.status("all").pauses
    assert [pause.key for pause in world.status("api").pauses] == ["eu", "us"]


def test_short_pauses_do_not_keep_a_job_on_the_first_keys(world):
    world.task("ask", leaky("1000/s", AnyOf(*KEYS, in_order=True)))
    world.down, world.refusal = {"us": inf, "eu": inf}, RetryAfter(0.01)
    world.send("ask", duration=1)
    world.run(10)
    assert world.keys() == list(KEYS)


def test_an_adaptive_key_slows_alone(world):
    rule = leaky("100/s", AnyOf("us", "eu", in_order=True), adapt=True)
    world.task("ask", rule)
    world.down = {"us": inf}
    job = world.send("ask", duration=1)
    world.run(3)
    assert job.has_succeeded
    assert world.keys() == ["us", "eu"]
    rates = {x.key: float(x.limit.split("/")[0]) for x in world.throttler.keys(rule)}
    assert rates["us"] < rates["eu"]


@pytest.mark.parametrize("delay", [None, 10])
@pytest.mark.parametrize("paused", [None, "eu"])
def test_with_all_keys_down_a_job_backs_off_and_lasts_as_under_one(make_world, delay, paused):
    ends, tries = [], []
    for key in (AnyOf(*KEYS), lambda: "us"):
        world = make_world(max_deliveries=5)
        world.task("ask", leaky("100/s", key))
        world.down, world.refusal = dict.fromkeys(KEYS, inf), RetryAfter(delay)
        if paused:
            world.control("pause", "api", key=paused)
        job = world.send("ask", duration=0.01)
        world.run(100)
        assert isinstance(job.discard.error, TooManyDeliveries)
        ends.append(job.ended_at)
        tries.append([at for at, key in world.uses if key == "us"])
    assert ends[0] == pytest.approx(ends[1], abs=0.03)
    assert tries[0] == pytest.approx(tries[1])


@pytest.mark.parametrize("refusal", [RetryAfter(rule="all"), RetryAfter(keep_place=False)])
def test_a_refusal_that_stops_the_job_under_every_key_is_a_whole_delivery(make_world, refusal):
    world = make_world(max_deliveries=3)
    world.task("ask", leaky("100/s"), leaky("100/s", None, name="all"))
    world.down, world.refusal = dict.fromkeys(KEYS, inf), refusal
    job = world.send("ask")
    world.run(100)
    assert job.starts == [0, 1, 3, 7]


def test_a_job_goes_to_a_key_that_it_fits_and_is_invalid_only_if_it_fits_none(world):
    world.task("ask", tokens(limits={"us": ("10/s", 10), "ap": ("10/s", 50)}))
    jobs = world.send_each("ask", [{"cost": cost} for cost in (80, 80, 101, 40, 5)])
    world.run(10)
    assert world.uses == [(0, "eu"), (6, "eu"), (6, "ap"), (6, "us")]
    assert isinstance(jobs[2].discard.error, InvalidJob)
    assert "at most 100" in str(jobs[2].discard.error)


def test_a_job_that_fits_only_a_paused_key_waits_aside(world):
    world.task("ask", tokens(limits={"us": ("10/s", 10), "ap": ("10/s", 10)}))
    world.control("pause", "api", key="eu", duration=30)
    large, small = world.send_each("ask", [{"cost": 80}, {"cost": 5}])
    world.run(60)
    assert (small.started_at, large.started_at) == (0, 30)


def test_a_job_that_fits_no_key_only_for_now_waits_aside(world):
    world.task("ask", tokens(AnyOf("us", "eu"), limits={"us": ("10/s", 10)}))
    world.control("override", "api", "10/s", burst=10, key="eu", duration=30)
    large, small = world.send_each("ask", [{"cost": 80}, {"cost": 5}])
    world.run(60)
    assert (small.started_at, large.started_at) == (0, pytest.approx(30, abs=8))


def test_a_large_job_does_not_keep_another_task_from_the_small_keys(world):
    rule = tokens(AnyOf("us", "eu"), limits={"us": ("10/s", 10)})
    world.task("large", rule)
    world.task("small", rule)
    world.send("large", 3, cost=100)
    world.send("small", 50, cost=10)
    world.run(20.5)
    assert world.times("large") == [0, 10, 20]
    assert world.used()["us"] == 21


def test_small_jobs_of_another_queue_do_not_starve_a_large_one(make_world):
    world = make_world(Worker(), Worker(queue="other"))
    world.task("ask", tokens())
    world.send("ask", 150, cost=10, queue="other")
    world.run(1)
    large = world.send("ask", cost=100)
    world.run(12)
    assert large.started_at <= 12


def test_each_key_has_its_own_pause_and_override(world):
    world.task("ask", leaky("1/s"))
    world.send("ask", 100)
    world.run(0.5)
    world.control("pause", "api", key="us")
    world.control("override", "api", "2/s", key="eu")
    world.run(10)
    assert world.used(0.6) == {"eu": 20, "ap": 10}
    world.control("resume", "api", key="us")
    world.run(0.01)
    assert world.uses[-1] == (10.5, "us")


def test_a_key_that_is_resumed_after_a_refusal_refills_from_then(world):
    world.task("ask", tokens(AnyOf("us", "eu"), limits={"eu": ("10/s", 10)}))
    world.down, world.refusal = {"us": 1}, RetryAfter(600)
    world.send("ask", cost=10)
    world.run(5)
    world.control("resume", "api", key="us")
    large = world.send("ask", cost=30)
    world.run(10)
    assert large.started_at == pytest.approx(7)


def test_a_keys_own_limit_holds_at_once(world):
    world.task("ask", tokens(limits=dict.fromkeys(KEYS[:2], ("10/s", 10))))
    world.send("ask", 2, cost=100)
    world.run(7)  # The limiters that it does not fit have been idle.
    world.throttler._control.set_limit("api", "1000/s", key="eu", burst=100)
    world.wake()
    world.run(0.2)
    assert world.keys() == ["ap", "eu"]


def test_each_key_follows_its_own_quota(world):
    world.task("ask", TokenBucket("10/s", burst=1, key=AnyOf("us", "eu"), name="api"))
    job = world.send("ask", duration=1)
    follow_job(world.store, world.worker.session.id, job.token, "api", [Quota(0, 2)])
    world.send("ask", 30)
    world.run(3)
    assert (world.used(0.01, 2)["us"], world.used(2.1)["us"] > 0) == (0, True)


def test_a_batch_has_one_key_that_it_fits_and_a_refusal_moves_it_to_another(world):
    world.task("ask", tokens(limits={"us": ("10/s", 10)}), batch=Batch(4))
    world.down = {"eu": inf}
    world.send("ask", 4, cost=20)
    world.run(1)
    assert world.keys() == ["eu", "ap"]
    assert [len(call) for call in world.calls] == [4, 4]


def test_a_key_that_is_paused_for_one_task_serves_the_others(world):
    rules = leaky("1/s"), leaky("100/s", name="second")
    world.task("ask", *rules)
    world.task("other", *rules)
    for key in KEYS:
        world.control("pause", "ask", key=key)
    asked = world.send("ask")
    world.send("other", 6)
    assert [job.task for job in world.run(1.5)] == ["other"] * 3
    world.control("resume", "ask", key="ap")
    world.run(1)
    assert (asked.started_at, asked.key) == (2, "ap")


def test_tenants_take_turns_and_keep_their_own_limits(world):
    world.task("ask", leaky("2/s"), leaky("2/s", "user", name="user"), fair_by="user")
    world.send("ask", 100, user="big")
    world.send_each("ask", [{"user": user} for user in "abc" for _ in range(30)])
    users = Counter(job.arguments["user"] for job in world.run(10))
    assert sum(users.values()) >= 58
    assert max(users.values()) - min(users.values()) <= 2


def test_a_pool_goes_with_a_limit_for_each_machine(make_world):
    world = make_world(Worker(host="a"), Worker(host="b"))
    world.task("ask", Concurrency(1, key=REGION, name="api"), Concurrency(2, key=Host()))
    world.send("ask", 9, duration=1)
    world.run(2.5)
    assert world.used() == dict.fromkeys(KEYS, 3)
    assert max(Counter(job.worker.host for job in world.started[:3]).values()) == 2


def test_max_waiting_counts_the_jobs_of_the_whole_pool(make_world):
    world = make_world(Worker(slots=0))
    limits = {"ap": ("1/h", 4)}
    world.task("ask", TokenBucket("1/h", burst=2, key=REGION, limits=limits, max_waiting=1))
    jobs = world.send_each("ask", [{}] * 10)
    assert [bool(job.discard) for job in jobs] == [False] * 8 + [True] * 2  # Eight have room.
    assert isinstance(jobs[-1].discard.error, BacklogFull)


def test_a_deploy_that_changes_the_keys_keeps_the_jobs_and_the_others_controls(world):
    world.task("ask", leaky("1/s"))
    world.control("pause", "api", key="us")
    world.control("override", "api", "1/2s", key="eu")
    world.send("ask", 50)
    world.run(0.5)
    world.task("ask", leaky("1/s", AnyOf("sa", "eu", "us")))
    world.wake()
    world.run(9.9)
    assert world.used(0.5) == {"sa": 10, "eu": 5}


def test_in_a_rolling_deploy_no_worker_gets_a_key_that_its_code_lacks(world):
    world.task("ask", leaky("1/s"))
    jobs = world.send_each("ask", [{}] * 40)
    world.run(0.5)
    new = world.add(Worker(plans={"ask": make_plan("ask", leaky("1/s", AnyOf(*KEYS, "sa")))}))
    world.wake()
    world.run(12)
    assert {job.worker for job in jobs if job.key == "sa"} == {new}
    assert all(job.starts for job in jobs)


def test_a_rebuild_forgets_no_spend(world):
    world.task("ask", leaky("1/s"))
    world.send("ask", 12)
    world.run(0.5)
    world.store.client.delete(f"{world.store.prefix}lanes", f"{world.store.prefix}schedule:q")
    integrity.repair(world.store)
    world.wake()
    world.run(5)
    for key in KEYS:
        times = [at for at, each in world.uses if each == key]
        assert [b - a for a, b in pairwise(times)] == [1, 1, 1]
    assert world.leftovers() == []


def test_limits_are_reached_and_cleared_for_single_keys(world):
    world.task("ask", leaky("1/s"))
    world.send("ask", 9)
    world.run(30)
    reached, cleared = ({k for s, _, k in world.signals if s == x} for x in SIGNALS)
    assert reached == cleared != set()
    assert reached <= set(KEYS)


def test_callers_share_the_keys_with_jobs_and_are_refused_only_when_all_are_full(world):
    rule = leaky("1/s", limits={"us": "1/5s"})
    world.task("ask", rule)
    world.send("ask")
    callers = [world.caller(rule) for _ in range(3)]
    assert [(each.ask(0, 0), each.chosen) for each in callers[:2]] == [(None, "eu"), (None, "ap")]
    with pytest.raises(RateLimited) as refused:
        callers[2].ask(0, 0)
    assert refused.value.retry_after == pytest.approx(1)


def test_a_caller_takes_turns_with_a_backlog(world):
    rule = leaky("1/s")
    world.task("ask", rule)
    world.send("ask", 100)
    world.run(0.5)
    caller = world.wait_in_acquire(rule)
    world.run(5)
    assert caller.started_at < 2.1


def test_a_caller_waits_for_a_permit_though_another_key_is_paused_for_too_long(world):
    rule = Concurrency(1, key=AnyOf("us", "eu"), name="api")
    world.task("ask", rule)
    world.control("pause", "api", key="eu", duration=0.9)
    world.send("ask", duration=0.2)
    caller = world.caller(rule)
    assert caller.ask(0.5, 0.25) is not None
    world.run(0.3)
    assert (caller.ask(0.2, 0.25), caller.chosen) == (None, "us")


def test_a_caller_that_gets_another_key_leaves_nothing_saved_under_the_first(world):
    rule = Concurrency(1, key=AnyOf("us", "eu"), name="api")
    first, second, waiting = (world.caller(rule) for _ in range(3))
    assert [each.ask(inf, 9) is None for each in (first, second, waiting)] == [True, True, False]
    second.finish()
    assert (waiting.ask(inf, 9), waiting.chosen) == (None, "eu")
    first.finish()
    assert world.allows(rule)


def test_an_urgent_caller_finds_the_reserve_of_every_key(world):
    rule = TokenBucket("1/h", burst=2, reserve=1, key=REGION, name="api")
    assert [world.allows(rule) for _ in range(4)] == [True, True, True, False]
    assert [world.allows(rule, urgent=True) for _ in range(4)] == [True, True, True, False]


def test_status_keys_and_explain_show_the_keys(world):
    world.task("ask", leaky("1/10s", limits={"ap": "1/5s"}))
    job = world.send("ask", 4)
    world.control("pause", "api", key="eu")
    status = world.status("api")
    assert (status.keyed, status.held) == (True, 1)
    shown = {each.key: (each.limit, each.paused) for each in status.busiest_keys}
    assert shown == {"us": ("1/10s", False), "eu": ("1/10s", True), "ap": ("1/5s", False)}
    assert [each.key for each in world.throttler.keys("api")] == ["ap", "eu", "us"]
    assert [each.key for each in world.throttler.keys("api", match="e")] == ["eu"]
    found = world.throttler.explain(job.id)
    assert (found.reason, found.rule) == ("limit", "api")


def commands_for(world, action):
    client = world.store.client

    def count():
        return sum(each["calls"] for each in client.info("commandstats").values())

    before = count()
    action()
    return count() - before


LOADS = {
    "room": lambda pool, keys: [TokenBucket("1/s", burst=1000, key=pool)],
    "full": lambda pool, keys: [leaky(f"10/{keys}s", pool)],
    "costs": lambda pool, keys: [TokenBucket(f"100/{keys}s", burst=20, key=pool, cost="cost")],
    "permits": lambda pool, keys: [Concurrency(1, key=pool)],
}


@pytest.mark.parametrize("load", LOADS)
def test_a_claim_with_64_keys_takes_hardly_more_commands_than_with_2(make_world, load):
    def commands_a_job(keys):
        world, draw = make_world(Worker(slots=1 if load == "room" else 100)), random.Random(1)
        world.task("ask", *LOADS[load](AnyOf(*range(keys)), keys))
        length = keys / 10 if load == "permits" else 0.1
        fields = [
            {"cost": draw.randint(1, 20), "duration": length * draw.uniform(0.5, 1.5)}
            for _ in range(3 * keys + 40)
        ]
        world.send_each("ask", fields)
        seconds = 1 if load == "room" else 1 + keys / 10
        world.run(seconds)
        before = len(world.uses)
        return commands_for(world, lambda: world.run(seconds)) / (len(world.uses) - before)

    assert commands_a_job(64) < 1.5 * commands_a_job(2)

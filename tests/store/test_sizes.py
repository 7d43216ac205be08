"""`sized_by` through retries, changing plans and deploys."""

from math import inf

import pytest

from throttle import LeakyBucket, SlidingLog, TokenBucket, Unique


def by_plan(rate="1/min", kind=LeakyBucket, sized_by="plan", **options):
    return kind(rate, key="user", sized_by=sized_by, margin=0, **options)


def limit(world):
    return world.throttler.keys("sync")[0].limit


@pytest.mark.parametrize("order", ["retry, upgrade", "upgrade, retry", "upgrade while it is known"])
def test_an_old_jobs_retry_does_not_bring_its_size_back(world, order):
    world.task("sync", by_plan())
    old = world.send("sync", plan="1/min", duration=inf)
    if order != "upgrade, retry":
        world.finish(old, "retried" if order == "retry, upgrade" else "succeeded")
    world.run(10 if order == "upgrade while it is known" else 1000)
    world.send("sync", plan="10/s")
    world.run(3600)
    if order == "upgrade, retry":
        world.finish(old, "retried")
    world.send("sync", 11, plan="1/min", sent=0, is_retry=True)
    world.run(1.05)
    assert len(world.started) == 13


def has_limiter(world):
    world.poll(world.worker)
    return any(key.startswith("limiter:") for key in world.stored_keys())


@pytest.mark.parametrize("duration", [0, 1000])
def test_an_idle_key_whose_size_never_changed_leaves_nothing(world, duration):
    world.task("sync", by_plan())
    world.send("sync", 20, plan="1/s", duration=duration)
    world.run(duration + 18)
    assert has_limiter(world)
    world.run(8)
    assert not has_limiter(world)


def test_a_changed_size_goes_after_a_day(world):
    world.task("sync", by_plan())
    world.send_each("sync", [{"plan": "1/s"}, {"plan": "2/s"}])
    world.run(86_000)
    assert has_limiter(world)
    world.run(500)
    assert not has_limiter(world)


@pytest.mark.parametrize("small", [("1/min", 5), ("10/min", 1), ("60/min", 1)], ids=str)
def test_sizes_that_alternate_make_no_tokens(world, small):
    world.task("sync", by_plan("10/min", TokenBucket, burst=40))
    for step in range(60):
        world.send("sync", 40, plan=small if step % 2 else None)
        world.run(1)
    assert len(world.started) <= 40 + max(10, int(small[0].partition("/")[0]))


def test_a_schedule_that_alternates_makes_no_tokens(world):
    during = {"1-59/2 * * * *": ("1/h", 1)}
    world.task("sync", TokenBucket("1/h", burst=40, margin=0, during=during))
    world.send("sync", 200)
    world.run(600)
    assert len(world.started) == 40


def test_an_idle_key_has_the_whole_burst_of_a_larger_plan(world):
    world.task("sync", by_plan("1/s", TokenBucket, burst=1))
    world.send("sync", plan=None)
    world.run(60)
    world.send("sync", 50, plan=("10/s", 40))
    assert len(world.started) == 41


def test_held_jobs_that_a_smaller_size_has_no_room_for_wait_aside(world):
    world.task("sync", by_plan("1/s", TokenBucket, burst=1, cost="cost"))
    costly = world.send_each("sync", [{"plan": ("50/s", 50), "cost": 50}] * 10)
    cheap = world.send("sync", plan=None)
    world.run(30)
    assert (cheap.starts != [], [job.discard for job in costly]) == (True, [None] * 10)
    world.send("sync", plan=("50/s", 50))
    world.run(30)
    assert all(job.starts for job in costly)


@pytest.mark.parametrize("name", [None, "api"])
def test_a_new_period_keeps_each_keys_size(world, name):
    world.task("sync", by_plan("10/s", name=name))
    world.send("sync", 5, plan="1/h")
    world.task("sync", by_plan("600/min", name=name))
    world.run(60)
    assert (len(world.started), limit(world)) == (1, "1/h")


def test_a_new_kind_keeps_each_keys_size(world):
    world.task("sync", by_plan("10/s", name="api"))
    world.send("sync", 5, plan="1/h")
    world.task("sync", by_plan("10/s", SlidingLog, name="api"))
    world.run(60)
    assert (len(world.started), limit(world)) == (1, "1/h")


@pytest.mark.parametrize("newest", ["merged", "started"])
def test_a_plans_new_rate_reaches_a_key_whose_newest_job_has_gone(world, newest):
    def deploy(rates):
        rule = by_plan(sized_by=lambda plan: rates[plan])
        world.task("sync", rule, unique=Unique("record", keep="first"))

    deploy({"free": "2/h", "pro": "6/h"})
    for record in range(4):
        world.run(1)
        world.send("sync", plan="free" if record < 2 else "pro", record=record)
    world.run(1)
    world.send(
        "sync",
        plan="pro",
        record=3 if newest == "merged" else 4,
        priority=-1 * (newest == "started"),
    )
    world.run(700)
    deploy({"free": "6/h", "pro": "12/h"})
    world.run(1)
    assert limit(world) == "12/h"

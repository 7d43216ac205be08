"""`AnyOf` on real workers: what `chosen` is in jobs, blocks, direct calls and `spend`."""

import asyncio

import pytest

from throttle import InvalidJob, RateLimited, RetryAfter

MACHINES = "a"
TASKS = """
region = AnyOf("us", "eu", "ap", in_order=True)
throttler = Throttler(app)

def hourly(name, burst=1):
    return TokenBucket("1/h", burst=burst, key=region, name=name)

@task
@throttled(hourly("calls", 5), TokenBucket("9/s", burst=9, name="all"))
def ask(down):
    record("ask", region=region.chosen, deliveries=current_job().deliveries)
    if region.chosen in down:
        raise RetryAfter("1h")

@task
@throttled(hourly("inner"))
def inner():
    return region.chosen

@task
@throttled(Concurrency(1, key=region, name="slots"), hourly("depth", 9))
def nest(depth):
    return [region.chosen, *(nest(depth - 1) if depth else [])]

@task
@throttled(hourly("outer"))
def outer():
    record("outer", regions=[region.chosen, inner(), inner(), region.chosen])

pages = hourly("pages", 2)

@task
@throttled(pages)
def sync():
    for page in range(checkpoint.get(0), 5):
        pages.spend(timeout=0)
        record("sync", page=page, region=region.chosen)
        checkpoint.save(page + 1)

@task
@throttled(LeakyBucket("100/s", key=AnyOf(1, 2), name="numbers", shard=Shard("own")))
def numbered():
    record("numbered", key=AnyOf(1, 2).chosen)

sized = TokenBucket("9/s", burst=3, key=region, limits={"ap": ("9/s", 9)}, name="sized")

@task
@throttled(sized)
def grow(cost):
    sized.spend(cost)
    return region.chosen

block = hourly("block")
"""


def test_a_refused_job_goes_on_under_the_next_key_in_the_same_delivery(fleet):
    fleet.module.ask.delay(["us", "eu"])
    tries = [(each.region, each.deliveries) for each in fleet.wait_records(3, "ask")]
    assert tries == [("us", 1), ("eu", 1), ("ap", 1)]
    assert [key.key for key in fleet.throttler.keys("calls") if key.paused] == ["eu", "us"]
    assert not fleet.throttler.status("all")[0].pauses


def test_a_direct_call_gets_a_key_of_its_own(fleet):
    fleet.module.outer.delay()
    assert fleet.wait_records(1, "outer")[0].regions == ["us", "us", "eu", "us"]


def test_a_call_that_has_its_permit_already_keeps_that_key(fleet):
    fleet.throttler.pause("slots", key="us")
    assert fleet.module.nest.delay(2).get(timeout=60) == ["eu"] * 3


def test_spend_keeps_to_the_jobs_key_and_the_job_goes_on_under_another(fleet):
    fleet.module.sync.delay()
    pages = [(each.page, each.region) for each in fleet.wait_records(5, "sync")]
    assert pages == list(enumerate(["us", "us", "eu", "eu", "ap"]))


def test_a_spend_that_outgrows_the_jobs_key_moves_it_to_one_that_it_fits(fleet):
    assert fleet.module.grow.delay(8).get(timeout=60) == "ap"
    with pytest.raises(InvalidJob, match="can never pass"):
        fleet.module.grow.delay(10).get(timeout=60)


def test_a_pool_in_a_shard_gives_its_keys_as_they_were_written(fleet):
    for _ in range(4):
        fleet.module.numbered.delay()
    assert {each.key for each in fleet.wait_records(4, "numbered")} == {1, 2}


def test_a_block_has_its_key_and_a_refusal_pauses_only_that(fleet):
    rule, region, throttler = fleet.module.block, fleet.module.region, fleet.throttler

    async def in_coroutine():
        async with throttler.acquire(rule):
            return region.chosen

    assert asyncio.run(in_coroutine()) == "us"
    again = throttler.acquire(rule)
    with pytest.raises(RetryAfter), again:
        raise RetryAfter("1h")
    with again:
        assert region.chosen == "ap"
    assert region.chosen == "us"
    assert [key.key for key in throttler.keys(rule) if key.paused] == ["eu"]
    with pytest.raises(RateLimited), throttler.acquire(rule):
        pass

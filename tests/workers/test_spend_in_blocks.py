"""`spend` and `checkpoint` with no worker: in an `acquire` block, and outside one."""

import asyncio

import pytest

from throttle import (
    Concurrency,
    InvalidJob,
    InvalidRule,
    LeakyBucket,
    RateLimited,
    SlidingLog,
    TokenBucket,
    checkpoint,
)
from throttle.rules.permits import current_permits
from throttle.testing import Feedback, recorded


@pytest.fixture
def throttler(project):
    project.define("")
    return project.throttler


def bucket(name="api", **options):
    return TokenBucket("1/day", burst=10, name=name, **options)


def left(throttler, rule, **options):
    for count in range(11):
        try:
            with throttler.acquire(rule, cost=1, **options):
                pass
        except RateLimited:
            return count


@pytest.mark.parametrize("is_stale", [False, True])
def test_the_blocks_permit_pays_for_the_first_call(throttler, is_stale):
    api, other, slots = bucket(key="user"), bucket("other"), Concurrency(1, name="slots")
    with throttler.acquire(api, other, slots, arguments={"user": "ann"}):
        if is_stale:
            current_permits.get()[-1].stale_at = 0
        for _ in range(3):
            api.spend()
        assert left(throttler, other) == 9
        assert throttler.status("slots")[0].running == 1
    assert current_permits.get() == ()
    assert throttler.status("api")[0].totals["started"] == 3
    assert [left(throttler, api, arguments={"user": user}) for user in ("ann", "bob")] == [7, 10]


def test_a_stale_permit_does_not_pass_a_pause(throttler):
    with throttler.acquire(api := bucket()):
        current_permits.get()[-1].stale_at = 0
        throttler.pause(api)
        with pytest.raises(RateLimited):
            api.spend()


@pytest.mark.parametrize("own", [0, 1, 6])
def test_a_cost_replaces_the_blocks_own(throttler, own):
    with throttler.acquire(api := bucket(key="user"), arguments={"user": 1}, cost=own):
        api.spend(4)
        api.spend(0)
        api.spend(2)
    assert left(throttler, api, arguments={"user": 1}) == 4


def test_it_times_out_and_can_never_pass(throttler):
    with throttler.acquire(api := bucket()):
        api.spend(10)
        with pytest.raises(RateLimited, match="api allows no more"):
            api.spend(timeout="1h")
        with pytest.raises(InvalidJob, match="can never pass"):
            api.spend(11)


def test_settle_and_follow_are_about_the_latest_permit(throttler):
    with throttler.acquire(api := bucket(cost=3)):
        for real in (1, 2):
            api.spend()
            api.settle(real)
        asyncio.run(asyncio.to_thread(api.spend))
    assert left(throttler, api) == 4
    with throttler.acquire(log := SlidingLog("100/day", name="log")):
        for _ in range(3):
            log.spend()
        log.follow(remaining=5, resets_in="1h")  # No later call is to be taken off that.
    assert left(throttler, log) == 5


def test_each_coroutine_settles_its_own_permit(throttler):
    api = bucket(cost=3)

    async def call(real):
        api.spend()
        await asyncio.sleep(0)
        api.settle(real)

    async def main():
        async with throttler.acquire(api):
            await asyncio.gather(call(1), call(0), call(2))

    asyncio.run(main())
    assert left(throttler, api) == 7


def test_it_is_for_the_innermost_block_that_has_the_rule(throttler):
    api, other = bucket(key="user"), bucket("other")
    with throttler.acquire(api, other, arguments={"user": 1}):
        with throttler.acquire(api, arguments={"user": 2}):
            api.spend(5)
            other.spend(2)
        other.settle(4)
        api.settle(3)
    assert [left(throttler, api, arguments={"user": user}) for user in (1, 2)] == [7, 5]
    assert left(throttler, other) == 6


def test_an_old_block_does_not_bring_back_its_size(throttler):
    api = SlidingLog("9/day", key="user", sized_by="plan", name="api")
    with throttler.acquire(api, arguments={"user": 1, "plan": "9/day"}):
        api.spend()
        with throttler.acquire(api, arguments={"user": 1, "plan": "2/day"}):
            pass
        with pytest.raises(RateLimited):
            api.spend()


def test_an_adaptive_rule_grows_with_the_calls_of_one_block(throttler):
    api = TokenBucket("10/h", burst=1000, adapt=True, name="api")
    with throttler.acquire(api):
        before = throttler.status("api")[0].limit_per_second
        for _ in range(8):
            api.spend()
        assert throttler.status("api")[0].limit_per_second > before


def test_outside_they_do_nothing_but_check_their_input():
    LeakyBucket("1/day").spend()
    checkpoint.save("é" * 8000)
    assert (checkpoint.get(), checkpoint.get(1)) == (None, 1)
    with pytest.raises(InvalidRule, match="no rate to spend"):
        Concurrency(1).spend()
    with pytest.raises(InvalidRule, match="timeout"):
        bucket().spend(timeout="soon")
    with pytest.raises(InvalidJob, match="a cost is a number"):
        bucket().spend(-1)
    for value in ({1, 2}, float("nan"), b"cursor"):
        with pytest.raises(InvalidJob, match="must be a JSON value"):
            checkpoint.save(value)
    with pytest.raises(InvalidJob, match="has 16,385 bytes"):
        checkpoint.save("x" * 16383)


def test_recorded_lists_them_and_asks_no_store(throttler):
    api = bucket(cost=10)
    with recorded() as calls, throttler.acquire(api):
        api.spend()
        api.spend(7)
    assert calls == [
        Feedback("acquire", "api", 10),
        Feedback("spend", "api"),
        Feedback("spend", "api", 7),
    ]
    assert left(throttler, api) == 10

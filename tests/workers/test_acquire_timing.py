"""Callers whose replies come late, who share an event loop, or who are refused together."""

import asyncio
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from throttle import Concurrency, LeakyBucket, RateLimited, RetryAfter, SlidingLog, TokenBucket
from throttle.store.permits import Caller


@pytest.fixture
def throttler(project):
    project.define("")
    return project.throttler


@pytest.fixture
def asked(monkeypatch):
    """When each `ask` began. The first one's reply is held up."""
    times, ask = [], Caller.ask

    def late(caller, *args):
        times.append(time.monotonic())
        reply = ask(caller, *args)
        if len(times) == 1:
            time.sleep(0.3)
        return reply

    monkeypatch.setattr(Caller, "ask", late)
    return times


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [LeakyBucket, SlidingLog])
def test_a_late_grant_is_refunded_and_asked_for_again(throttler, asked, kind, is_async):
    rules = kind("1/min", name="rate", margin=0), Concurrency(1, name="slots")

    async def enter():
        async with throttler.acquire(*rules):
            pass

    if is_async:
        asyncio.run(enter())
    else:
        with throttler.acquire(*rules):
            pass
    assert asked[-1] - asked[0] >= 0.3
    totals = throttler.status("rate")[0].totals
    assert (totals["arrived"], totals["started"]) == (1, 1)
    with throttler.acquire(rules[1]), pytest.raises(RateLimited), throttler.acquire(rules[0]):
        pass


def test_settle_and_follow_leave_the_loop_free_and_keep_their_order(throttler, monkeypatch):
    rule = TokenBucket("1/day", burst=100, name="tokens")
    told, loop_has_moved = [], threading.Event()

    def watch(name):
        real = getattr(Caller, name)

        def watched(*args, **kwargs):
            assert loop_has_moved.wait(10)
            real(*args, **kwargs)
            told.append(name)

        monkeypatch.setattr(Caller, name, watched)

    for name in ("settle", "follow", "finish"):
        watch(name)

    async def call():
        async with throttler.acquire(rule, Concurrency(1, name="slots")):
            rule.settle(90)
            rule.follow(remaining=1000)
            rule.settle(40)
            asyncio.get_running_loop().call_soon(loop_has_moved.set)
        assert told == ["settle", "follow", "settle", "finish"]

    asyncio.run(call())
    with throttler.acquire(rule, cost=60), pytest.raises(RateLimited), throttler.acquire(rule):
        pass


def test_blocks_that_are_refused_together_back_off_once(throttler):
    rule = SlidingLog("100/day", name="api")
    blocks = [throttler.acquire(rule) for _ in range(20)]
    for block in blocks:
        block.__enter__()
    for block in blocks:
        block.__exit__(RetryAfter, RetryAfter(), None)
    assert all(pause.remaining <= 1 for pause in throttler.status("api")[0].pauses)


@pytest.mark.parametrize(("named", "paused"), [(None, ["inner"]), ("outer", ["outer"])])
def test_retry_after_is_for_the_innermost_block_unless_it_names_a_rule(throttler, named, paused):
    error = RetryAfter(3600, rule=named)
    for key in "ab":  # The same error object, raised twice.
        with suppress(RetryAfter), ExitStack() as stack:
            for name in ("outer", "inner"):
                rule = SlidingLog("100/day", name=name, key="key")
                stack.enter_context(throttler.acquire(rule, arguments={"key": key}))
            raise error
    assert [each.name for each in throttler.status() for _ in each.pauses] == paused * 2

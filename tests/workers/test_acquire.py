"""Spending rules outside a job, on the store's own clock."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from throttle import (
    Concurrency,
    Header,
    InvalidJob,
    InvalidRule,
    LeakyBucket,
    RateLimited,
    RetryAfter,
    SlidingLog,
    TokenBucket,
)
from throttle.store.permits import Caller


@pytest.fixture
def throttler(project):
    project.define("")
    return project.throttler


def bucket(**options):
    return TokenBucket("1/h", burst=100, name="api", **options)


def granted(throttler, tries, *rules, **options):
    count = 0
    for _ in range(tries):
        try:
            with throttler.acquire(*rules, **options):
                count += 1
        except RateLimited:
            pass
    return count


def test_8_processes_get_exactly_100(throttler):
    rule, fork = bucket(), multiprocessing.get_context("fork")
    throttler.status()  # The children inherit a connection that is in use.
    counts, start = fork.Queue(), fork.Barrier(8)

    def race():
        start.wait()
        counts.put(granted(throttler, 50, rule))

    for _ in range(8):
        fork.Process(target=race).start()
    assert sum(counts.get(timeout=60) for _ in range(8)) == 100


def test_threads_share_one_throttler(throttler):
    rule = bucket()
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: granted(throttler, 50, rule), range(8))) == 100


def test_a_refusal_says_when_and_charges_nothing(throttler):
    ample, scarce = bucket(), LeakyBucket("1/min", key=Header("tenant"), name="tenant")
    assert granted(throttler, 50, ample, scarce, headers={"tenant": "a"}) == 1
    with (
        pytest.raises(RateLimited, match="'a'") as caught,
        throttler.acquire(scarce, headers={"tenant": "a"}, timeout=1),
    ):
        pass
    assert (caught.value.rule, caught.value.retry_after) == ("tenant", pytest.approx(45, abs=15.1))
    assert granted(throttler, 200, ample) == 99


def test_a_caller_waits_for_its_turn(throttler):
    assert granted(throttler, 5, LeakyBucket("20/s", name="api"), timeout=None) == 5


def test_it_shares_limiters_with_workers(project):
    proj = project.define("""
        api = SlidingLog("3/h", name="api")

        @task
        @throttled(api)
        def send():
            pass
    """)
    project.worker(pool="solo")
    proj.send.delay().get(timeout=60)
    assert granted(project.throttler, 5, proj.api) == 2
    proj.send.delay()
    project.wait_held("api", 1)


@pytest.mark.parametrize(("prefix", "left"), [("throttle", 40), ("another", 100)])
def test_apps_share_a_name_under_one_prefix(project, throttler, prefix, left):
    assert granted(throttler, 60, bucket()) == 60
    project.define('app.main = "another"', throttle_prefix=prefix)
    assert granted(project.throttler, 101, bucket()) == left


def test_settle_logs_a_store_error(project, own_redis, caplog):
    project.define("", throttle_url=own_redis.url)
    rule = bucket()
    with project.throttler.acquire(rule):
        own_redis.kill()
        rule.settle(5)
    assert "is unavailable" in caplog.text


def test_settle_applies_to_the_innermost_block(throttler):
    rule = bucket(cost="cost")
    rule.settle(1)  # Outside a block it does nothing.
    with throttler.acquire(rule, arguments={"cost": 50}):
        with throttler.acquire(rule, arguments={"cost": 50}):
            rule.settle(70)
            rule.settle(10)
        rule.settle(20)
        with pytest.raises(InvalidJob, match="-1"):
            rule.settle(-1)
    assert granted(throttler, 100, rule, arguments={"cost": 1}) == 70


def test_settling_an_exempt_block_leaves_the_outer_one_alone(throttler):
    rule = bucket(cost="cost")
    with throttler.acquire(rule, arguments={"cost": 100}):
        rule.settle(90)
        with throttler.acquire(rule, arguments={"cost": 0}):
            rule.settle(0)
    assert granted(throttler, 100, rule, arguments={"cost": 1}) == 10


def test_retry_after_pauses_the_blocks_limiters(throttler):
    a, b = bucket(), SlidingLog("100/s", name="b")
    with pytest.raises(RetryAfter), throttler.acquire(a, b):
        raise RetryAfter("10 min", rule=b)
    assert (granted(throttler, 1, a), granted(throttler, 1, b)) == (1, 0)
    assert throttler.status(b)[0].pauses[0].remaining == pytest.approx(570, abs=30)


def test_concurrency_is_held_for_the_block(throttler):
    db = Concurrency(1, name="db")
    with pytest.raises(ZeroDivisionError), throttler.acquire(db):  # noqa: PT012
        with pytest.raises(InvalidRule, match="already holds"), throttler.acquire(db):
            pass
        with ThreadPoolExecutor() as pool:
            assert pool.submit(granted, throttler, 1, db, timeout=0.2).result() == 0
        assert throttler.status(db)[0].running == 1
        raise ZeroDivisionError
    assert granted(throttler, 3, db) == 3


def test_async_callers_take_turns_without_blocking_the_loop(throttler, monkeypatch):
    db, inside, threads = Concurrency(1, name="db"), [], set()
    call = throttler._connection.store.call
    monkeypatch.setattr(
        throttler._connection.store,
        "call",
        lambda *a, **k: threads.add(threading.get_ident()) or call(*a, **k),
    )

    async def use(name):
        async with throttler.acquire(db, timeout=60):
            inside.append(name)
            await asyncio.sleep(0.01)
            inside.append(name)

    async def main():
        await asyncio.gather(*map(use, "abc"))

    asyncio.run(main())
    assert inside[::2] == inside[1::2]
    assert sorted(inside[::2]) == list("abc")
    assert threads and threading.get_ident() not in threads  # noqa: PT018


@pytest.mark.parametrize("spent", [0, 50], ids=["just granted", "waiting"])
def test_a_cancelled_caller_leaves_nothing_reserved(throttler, monkeypatch, spent):
    rule, db = bucket(cost="cost"), Concurrency(1, name="db")
    granted(throttler, 1, rule, arguments={"cost": spent})
    asked, cancelled, ask = threading.Event(), threading.Event(), Caller.ask

    def ask_and_linger(*args):
        wait = ask(*args)
        asked.set()
        cancelled.wait(60)
        return wait

    async def use():
        async with throttler.acquire(rule, db, arguments={"cost": 100}, timeout=None):
            pytest.fail("It was cancelled before this.")

    async def main():
        task = asyncio.create_task(use())
        await asyncio.to_thread(asked.wait, 60)
        task.cancel()
        cancelled.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    monkeypatch.setattr(Caller, "ask", ask_and_linger)
    asyncio.run(main())
    assert granted(throttler, 1, rule, db, arguments={"cost": 100 - spent}) == 1


def test_mistakes(throttler):
    rule = bucket(cost="cost")
    for rules, options, error, message in [
        (["1/s"], {}, InvalidRule, "name="),
        ([rule], {}, InvalidJob, "'cost' was not given"),
        ([rule], {"arguments": {"cost": 101}}, InvalidJob, "at most 100"),
        ([rule], {"timeout": -1}, InvalidRule, "timeout=-1"),
        ([LeakyBucket("1/s", name="api")], {}, InvalidRule, "share a name"),
    ]:
        throttler.acquire(rule, arguments={"cost": 1})
        with pytest.raises(error, match=message), throttler.acquire(*rules, **options):
            pass


def test_with_throttling_off_it_needs_no_store(project):
    project.define("", throttle_enabled=False, throttle_url="redis://127.0.0.1:1")
    assert granted(project.throttler, 200, bucket()) == 200

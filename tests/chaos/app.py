"""The project under chaos. Its tasks write each start and end to the history."""

import os
import time
from contextlib import ExitStack, suppress
from random import choice

from celery import Celery

from tests.chaos import permits, sabotage
from tests.chaos.hooks import SETUP, WatchedRequest, note
from tests.chaos.workload import ACKS_LATE, LEASE, OWN_SERVER
from throttle import (
    Adapt,
    AnyOf,
    Batch,
    Concurrency,
    FixedWindow,
    Host,
    LeakyBucket,
    RateLimited,
    RetryAfter,
    Shard,
    SlidingLog,
    SlidingWindow,
    StoreUnavailable,
    Throttler,
    TokenBucket,
    Unique,
    checkpoint,
    current_job,
    throttled,
)
from throttle.jobs.runtime import GoesBack

app = Celery("chaos", set_as_current=False)
app.conf.update(
    SETUP["settings"],
    broker_connection_retry_on_startup=True,
    task_ignore_result=True,
    throttle_lease=LEASE,
    worker_lost_wait=0.5,
)
sabotage.apply(SETUP.get("break"), ExitStack())
# Every other deploy adds a key, and so has the held jobs filed again.
REGION = AnyOf("us", "eu", "ap", *["sa"] * (SETUP["version"] % 2))


def as_task(name):
    return app.task(
        name=name,
        base=permits.DawdlingTask,
        bind=True,
        shared=False,
        Request=WatchedRequest,
        acks_late=name in ACKS_LATE,
        reject_on_worker_lost=name in ACKS_LATE,
    )


def define(name, *rules, before_end=None, after_end=None, **options):
    """The two functions are called in the body, with the job's id, key and cost."""

    @as_task(name)
    @throttled(*rules, **options)
    def body(self, key, cost, seconds, refused):
        permit, job, run = permits.of_job(), self.request.id, os.urandom(4).hex()
        permit["region"] = REGION.chosen
        note("start", job, run=run, host=SETUP["host"], version=SETUP["version"], **permit)
        is_first = not self.request.delivery_info.get("redelivered")
        if seconds and is_first:
            time.sleep(seconds)
        keys = current_job().keys
        assert {str(each) for each in keys.values()} <= {str(key), SETUP["host"], REGION.chosen}, (
            keys
        )
        if before_end:
            before_end(job, key, cost)
        is_doomed = bool(self.request.expires)  # Until a replay takes that away.
        note("end", job, run=run, deferred=is_doomed or (refused and is_first))
        if is_doomed:
            raise RetryAfter(0.05, keep_place=False, max_deliveries=1)
        if refused and is_first:
            raise RetryAfter(0.05, keep_place=cost > 1)
        if after_end:
            after_end(job, key, cost)


def define_batched(name, *rules, **options):
    """Only the first job's id is in the request, so each job has its own as an argument."""

    @as_task(name)
    @throttled(*rules, **options)
    def body(self, key, cost, seconds, refused, job):
        permit, run = permits.of_job(), os.urandom(4).hex()
        where = {"host": SETUP["host"], "version": SETUP["version"]}
        for index, each in enumerate(job):
            note("start", each, run=run, is_rider=index > 0, **where, **permit)
        assert job[0] == self.request.id
        assert len(set(key)) == 1, key
        is_first = not self.request.delivery_info.get("redelivered")
        if is_first:
            time.sleep(max(seconds))
        for each in job:
            note("end", each, run=run, deferred=any(refused) and is_first)
        if any(refused) and is_first:
            raise RetryAfter(0.05, keep_place=cost[0] > 1)


def define_paged(name, rule):
    """Its jobs spend the rule for each page, and go back whenever that would take long."""

    @as_task(name)
    @throttled(rule)
    def body(self, key, cost, seconds, refused):
        permit, job, run = permits.of_job(), self.request.id, os.urandom(4).hex()
        page, where = checkpoint.get(0), {"host": SETUP["host"], "version": SETUP["version"]}
        note("start", job, run=run, page=page, **where, **permit)
        try:
            while page < 2 * cost:
                began = time.time()
                rule.spend(timeout=0.05)
                note("entered", job, run=f"{run}.{page}", caller="page", **permits.of_spend(began))
                checkpoint.save(page := page + 1)
        except GoesBack:
            note("end", job, run=run, page=page, deferred=True)
            raise
        note("end", job, run=run, page=page, deferred=False)


def define_caller(name, tokens, rules_by_name):
    """Its jobs `acquire` the rules of other tasks, and so compete with those tasks' jobs."""
    throttler = Throttler(app)

    def call(job, key, cost):
        caller, run = choice(list(rules_by_name)), os.urandom(4).hex()
        options = {"arguments": {"key": key}, "urgent": "urgent" in caller, "timeout": 0.1}
        block = throttler.acquire(*rules_by_name[caller], **options)
        with suppress(RateLimited, StoreUnavailable), block:
            note("entered", job, run=run, caller=caller, region=REGION.chosen, **permits.of_block())
            if tokens in rules_by_name[caller]:
                tokens.settle(cost)
            time.sleep(0.005)
            note("left", job, run=run)

    define(name, SlidingWindow("100/s", name=name), after_end=call)


def define_plain_tasks():
    pace = LeakyBucket("40/s", name="pace")
    two = Concurrency(2, key="key", name="two")
    units = SlidingWindow("130/2s", cost="cost", name="units")
    # Every other deploy has this, and so has every held job of `mail` filed again.
    extra = [LeakyBucket("1000/s", key="key", name="extra")] if SETUP["version"] % 2 else []
    define("mail", pace, TokenBucket("9/s", burst=10, key="key", name="burst"), *extra)
    define("charge", pace, two)
    define("search", SlidingLog("15/2s", key="key", name="log"), units)
    define("export", units, two)
    # Every other deploy raises this, which must wait until the last worker with the lower has gone.
    disputed = SlidingLog("30/s" if SETUP["version"] % 2 else "18/s", name="disputed")
    define("report", FixedWindow("40/2s", name="clock"), disputed)
    define("bulk", SlidingWindow("800/2s", name="bulk"))


def define_tasks_with_options():
    plan = LeakyBucket(
        "50/s", key="key", name="plan", sized_by=lambda key: "2/s" if key == "a" else "4/s"
    )
    machine = Concurrency(2, key=Host(), name="machine")
    strain = Concurrency(20, name="strain", adapt=Adapt(floor=2, on=OSError, slower_than="28ms"))
    define("bill", plan, machine, strain, fair_by="key", weight=lambda key: 3 if key == "b" else 1)
    nightly = SlidingLog(
        "99/s", name="nightly", during={"* * * * *": "17/s"}, tz="Europe/Berlin", reserve=5
    )
    define(
        "hook",
        LeakyBucket("6/s", key="key", name="learnt", adapt=Adapt(floor="3/s"), warm_up="2s"),
        nightly,
        LeakyBucket("1/min", name="trial", enforce=False),
    )
    define("refresh", LeakyBucket("8/s", name="newest", max_waiting=10, overflow="drop-oldest"))
    define("alert", LeakyBucket("6/s", name="oldest", max_waiting=10))
    merging = LeakyBucket("2/s", key="key", name="merging", shard=Shard("sync", ways=2))
    define("sync", merging, unique=Unique("key", quiet=0.2, within=1))
    away = TokenBucket("2/s", burst=2, key="key", name="away", shard=Shard(OWN_SERVER))
    define("digest", away, unique=Unique("key", keep="first"))

    # No job costs more than this estimate, so the real costs too must stay within the limit.
    tokens = SlidingLog("36/2s", cost=3, name="tokens")
    define("prompt", tokens, before_end=lambda job, key, cost: tokens.settle(cost))
    # One job runs at a time, and hears that the quota is spent, so the next must await its reset.
    quota = SlidingWindow("100/s", name="quota")
    define(
        "poll",
        quota,
        Concurrency(1, name="poller"),
        before_end=lambda *_: quota.follow(remaining=0, resets_in=0.1),
    )

    wide = {"key": "key", "shard": Shard("tenants", ways=6)}
    define(
        "tenant",
        TokenBucket("10/s", burst=20, name="tenant", **wide),
        SlidingWindow("30/2s", cost="cost", name="tenant-units", **wide),
    )
    own = {"shard": Shard("ledger")}
    ledger = LeakyBucket("20/s", name="ledger", **own), Concurrency(3, name="books", **own)
    define("ledger", *ledger)
    # The `migrate` after each deploy moves these two, with their jobs.
    homes = [None, Shard("roam"), Shard("roam", ways=3), Shard(OWN_SERVER)]
    moving = {"key": "key", "shard": homes[SETUP["version"] % len(homes)]}
    roam = SlidingLog("36/3s", name="roam", **moving), Concurrency(1, name="one", **moving)
    define("roam", *roam)

    define_paged("pages", SlidingLog("6/s", key="key", name="pages"))

    regions = (
        LeakyBucket("6/s", key=REGION, name="regions", limits={"ap": "2/s"}),
        Concurrency(1, key=REGION, name="regional"),
    )
    define("ask", *regions, fair_by="key")

    callers = {"hook caller": [nightly], "urgent hook caller": [nightly], "prompt caller": [tokens]}
    callers |= {"ledger caller": ledger, "urgent ledger caller": ledger, "roam caller": roam}
    callers |= {"ask caller": regions}
    define_caller("visit", tokens, callers)


def define_batched_tasks():
    # Every other deploy changes the size, and so has the held jobs filed again.
    rows = Batch(20 if SETUP["version"] % 2 else 30, within=0.3)
    calls = LeakyBucket("8/s", name="inserts"), Concurrency(2, name="inserters")
    define_batched("insert", *calls, batch=rows, fair_by="key")
    words = SlidingLog("30/s", key="key", cost="cost", name="words", shard=Shard("words", ways=2))
    define_batched("embed", words, batch=Batch(10))


define_plain_tasks()
define_tasks_with_options()
define_batched_tasks()

"""`charges` and `recorded`."""

from contextlib import nullcontext

import pytest
from celery import chain

from throttle import (
    Concurrency,
    Header,
    Host,
    InvalidJob,
    LeakyBucket,
    SlidingLog,
    TokenBucket,
    throttled,
)
from throttle.testing import Charge, Feedback, charges, recorded


def test_each_rule_that_costs_something_is_listed(app, task):
    job = task(
        LeakyBucket("1/s", key=("user", Header("region")), sized_by="plan", name="user"),
        TokenBucket("5/s", burst=9, cost="cost"),
        Concurrency(2, key=Host(), name="disk"),
    )
    assert charges(job.s(7, 4, "3/min").set(headers={"region": "eu"})) == [
        Charge("user", ("7", "eu"), 1, "3/min"),
        Charge("job:token-bucket/s", None, 4, "5/s, burst 9"),
        Charge("disk", "here", 1, "2 at once"),
    ]
    assert [each.limit for each in charges(job.s(7, 0))] == ["1/s", "2 at once"]
    assert charges(task(name="plain").s()) == []
    assert app.conf.task_always_eager


def test_selectors_see_what_a_worker_would_decode(task):
    job = task(LeakyBucket("1/s", key=lambda user: type(user).__name__))
    assert charges(job.s((1, 2)))[0].key == "list"
    assert charges(job.s((1, 2)).set(serializer="pickle"))[0].key == "tuple"


def test_a_chain_is_refused(task):
    job = task("1/s")
    with pytest.raises(InvalidJob, match="charges takes one task's signature"):
        charges(chain(job.s(), job.s()))


def bucket(**options):
    return TokenBucket("1/s", burst=1000, cost="cost", **options)


@pytest.mark.parametrize(
    ("rule", "options", "arguments", "cause"),
    [
        (bucket(), {}, {"cost": 5000}, "A cost of 5000 can never pass"),
        (bucket(), {}, {"cost": 1000}, None),
        (bucket(), {}, {"cost": "much"}, "no cost"),
        (bucket(reserve=100), {}, {"cost": 901}, "at most 900"),
        (bucket(enforce=False), {}, {"cost": 5000}, None),
        (bucket(adapt=True, warm_up=60), {}, {"cost": 1000}, None),
        (bucket(key="user", sized_by="plan"), {}, {"cost": 5000, "plan": ["1/s", 5000]}, None),
        (bucket(key="user", sized_by="plan"), {}, {"cost": 5000, "plan": "unlimited"}, None),
        (bucket(key="user", sized_by="plan"), {}, {"cost": 9, "plan": ["1/s", 8]}, "at most 8"),
        (bucket(key="user", sized_by="plan"), {}, {"plan": "fast"}, "no limit"),
        (SlidingLog("9/s", cost="cost", during={"* * * * *": "1/s"}), {}, {"cost": 5}, None),
        (SlidingLog("1/s", cost="cost", during={"* * * * *": "9/s"}), {}, {"cost": 5}, None),
        (SlidingLog("1/s", cost="cost", during={"* * * * *": "9/s"}), {}, {"cost": 10}, "never"),
        (LeakyBucket("1/s", cost="cost"), {}, {"cost": 5000}, None),
        ("1/s", {"fair_by": "user", "weight": "cost"}, {"cost": 0}, "no weight"),
        ("1/s", {"unique": lambda user: 1 / user}, {"user": 0}, "no unique value"),
    ],
)
def test_it_refuses_the_jobs_that_the_store_does(task, simulate, rule, options, arguments, cause):
    signature = task(rule, **options).s(**arguments)
    with simulate() as simulation:
        for attempt in (charges, simulation.send):
            with pytest.raises(InvalidJob, match=cause) if cause else nullcontext():
                attempt(signature)
        simulation.run(1)
        assert not simulation.throttler.status()[0].totals.get("invalid") or cause


@pytest.mark.parametrize("how", ["__call__", "delay"])
def test_recorded_lists_what_a_body_reports(app, how):
    rule = TokenBucket("1/s", burst=9)

    @app.task(name="ask", shared=False)
    @throttled(rule)
    def ask():
        rule.settle("7")
        rule.follow({"RateLimit": '"default";r=50;t=30'})
        rule.follow({})

    with recorded() as calls:
        getattr(ask, how)()
    ask()
    assert calls == [
        Feedback("settle", "ask:token-bucket/s", cost=7),
        Feedback("follow", "ask:token-bucket/s", remaining=50, resets_in=30),
    ]


def test_recorded_takes_nothing_from_a_real_permit(simulate):
    rule = TokenBucket("1/h", burst=10, name="api")
    with simulate() as simulation:
        with simulation.throttler.acquire(rule, cost=10), recorded() as calls:
            rule.settle(1)
        with simulation.throttler.acquire(rule, cost=9, timeout=0):
            pass
    assert calls == [Feedback("settle", "api", cost=1)]

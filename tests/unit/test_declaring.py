"""What is checked at import, and what selectors see."""

import uuid
from dataclasses import FrozenInstanceError
from functools import wraps
from zoneinfo import ZoneInfo

import pytest
from celery import Celery, Task, shared_task

from throttle import (
    Concurrency,
    FixedWindow,
    Header,
    InvalidJob,
    InvalidRule,
    LeakyBucket,
    RetryAfter,
    SlidingLog,
    SlidingWindow,
    Throttler,
    TokenBucket,
    throttled,
)
from throttle.rules.declarations import throttled_task, throttled_tasks
from throttle.rules.kinds import name_on
from throttle.store.wire.placement import TaskSpec


@pytest.fixture
def app():
    """It has no store, so whatever needs one fails."""
    return Celery(broker="memory://", set_as_current=False)


def register(app, function, **options):
    return app.task(name=function.__name__, shared=False, **options)(function)


def plain(user, text="", *more, **extra):
    return user


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *[
            (lambda r=r: throttled(r), "not a rate")
            for r in ("abc", "-1/s", "0/s", "5/0s", "nan/s", "1,5/s")
        ],
        (lambda: throttled(), "from 1 to 16 rules"),
        (lambda: throttled(*["1/s"] * 17), "from 1 to 16 rules"),
        (lambda: throttled(plain), "is not a rule"),
        (lambda: throttled("1/s", fair_by=7), "not a selector"),
        (lambda: throttled("1/s", "2/s")(plain), "Give each a name="),
        (lambda: throttled("1/s")(throttled("1/h")(plain)), "twice"),
        (lambda: throttled("1/s")(Task), "run()"),
        (
            lambda: throttled(LeakyBucket("1/s", key="usr"))(lambda user: 0),
            "'usr'.*Choose from: user",
        ),
        (lambda: throttled(LeakyBucket("1/s", cost=lambda n: n))(lambda user: 0), "'n'"),
        (lambda: TokenBucket("1/s"), "needs burst="),
        (lambda: TokenBucket("1/s", burst=0), "burst=0"),
        (lambda: SlidingLog("0.5/s"), "whole"),
        (lambda: SlidingWindow("1.5/s"), "whole"),
        (lambda: FixedWindow("5/7min"), "divides a day"),
        (lambda: FixedWindow("5/2days"), "divides a day"),
        (lambda: FixedWindow("5/31 days"), "divides a day"),
        (lambda: FixedWindow("5/744h"), "divides a day"),
        (lambda: FixedWindow("5/2 months"), "divides a day"),
        (lambda: FixedWindow("5/s", tz="Mars/Olympus"), "not a time zone"),
        (lambda: FixedWindow("5/s", margin=1), "leaves nothing"),
        (lambda: Concurrency(0), "above 0"),
        (lambda: Concurrency(1.5), "whole"),
        (lambda: Concurrency(1, margin=0), "no margin"),
        (lambda: LeakyBucket("1/s", cost=-1), "cost"),
        (lambda: LeakyBucket("1/s", cost=float("inf")), "cost"),
        (lambda: LeakyBucket("1/s", cost=("a", "b")), "one selector"),
        (lambda: LeakyBucket("1/s", cost=len), "does not name the arguments"),
        (lambda: LeakyBucket("1/s", max_waiting=-1), "max_waiting"),
        (lambda: LeakyBucket("1/s", name="n" * 201), "1 to 200"),
        (lambda: LeakyBucket("1/s", burst=3), "takes no burst"),
        (lambda: LeakyBucket("1/s", key=((((("a",),),),),)), "4 deep"),
        (lambda: TokenBucket("2/s", burst=5, cost=6), "could ever pass"),
        (lambda: LeakyBucket("10.000/day"), "ambiguous"),
        (lambda: Header(""), "header's name"),
    ],
)
def test_mistakes_fail_at_import(make, message):
    with pytest.raises(InvalidRule, match=message):
        make()


def test_swapped_decorators(app):
    for task in register(app, plain), shared_task(name="swapped", shared=False)(plain):
        with pytest.raises(InvalidRule, match="Swap the two lines"):
            throttled("1/s")(task)


def test_rules_are_immutable_values():
    rule = FixedWindow("60/min", tz="america/los angeles", key="user")
    assert {rule} == {FixedWindow("60 per minute", tz=ZoneInfo("America/Los_Angeles"), key="user")}
    assert SlidingLog("1/s") != SlidingWindow("1/s")
    with pytest.raises(FrozenInstanceError):
        rule.name = "other"
    with pytest.raises(FrozenInstanceError):
        del rule.name


@pytest.mark.parametrize("options", [{"burst": 2}, {"margin": 0}, {"max_waiting": 9}], ids=str)
def test_rules_with_one_name_differ_in_key_and_cost_only(options):
    first = throttled(TokenBucket("1/s", burst=1, name="api"))(plain)
    with pytest.raises(InvalidRule, match="share a name"):
        throttled(TokenBucket("1/s", **{"burst": 1, **options}, name="api"))(lambda: 0)
    assert first(1) == 1


def test_a_name_has_one_limit_in_a_process():
    first = throttled(LeakyBucket("1/s", name="api"))(plain)
    throttled(LeakyBucket("1/s", name="api", key="user", cost=2))(lambda user: 0)
    with pytest.raises(InvalidRule, match="share a name"):
        throttled(LeakyBucket("2/s", name="api"))(lambda: 0)
    assert first(1) == 1


def test_one_unnamed_rule_on_two_tasks(app):
    rule = LeakyBucket("1/s")
    function = throttled(rule)(plain)
    with pytest.raises(InvalidRule, match="Give it a name="):
        throttled(rule)(lambda: 0)
    for name in "ab":
        app.task(name=name, shared=False)(function)
    with pytest.raises(InvalidRule, match="both a and b"):
        throttled_tasks(app.tasks)


def test_a_name_ignores_position_and_count():
    def names(*rules):
        return sorted(name_on(rule, "shop.send") for rule in rules)

    assert (
        names(LeakyBucket("1/s"), SlidingLog("5/10s", key=("user", Header("t"))), Concurrency(2))
        == names(
            Concurrency(9), SlidingLog("7/10 s", key=("user", Header("t"))), LeakyBucket("9/s")
        )
        == [
            "shop.send:concurrency",
            "shop.send:leaky-bucket/s",
            "shop.send:sliding-log/10s:user+header(t)",
        ]
    )


@pytest.mark.parametrize("options", [{}, {"autoretry_for": (Exception,)}], ids=str)
@pytest.mark.parametrize("bind", [False, True])
@pytest.mark.parametrize(
    ("key", "args", "kwargs", "value"),
    [
        ("user", [7], {}, "7"),
        ("user", [], {"user": uuid.UUID(int=1)}, str(uuid.UUID(int=1))),
        ("user", [[1, None]], {}, ("1", None)),
        ("text", [7], {}, "default"),
        ("region", [7], {"region": "eu"}, "eu"),
        ("more", [7, "", 8, 9], {}, ("8", "9")),
        (Header("tenant"), [7], {}, "acme"),
        (Header("absent"), [7], {}, None),
        (lambda text, user: text[:3] + str(user), [7], {}, "def7"),
        (lambda region="us": region, [7], {}, "us"),
        (lambda **named: named["user"], [7], {}, "7"),
        (("user", Header("tenant")), [7.5], {}, ("7.5", "acme")),
    ],
)
def test_selectors(app, options, bind, key, args, kwargs, value):
    def bound(self, user, text="default", *more, **extra): ...
    def unbound(user, text="default", *more, **extra): ...

    function = throttled(LeakyBucket("1/s", key=key))(bound if bind else unbound)
    task = throttled_task(register(app, function, bind=bind, **options))
    [demand], _ = task.examine(args, kwargs, {"tenant": "acme"})
    assert demand.key == value


@pytest.mark.parametrize(
    ("options", "value"),
    [
        *[({"cost": "user"}, bad) for bad in (-1, "3", None, float("nan"), True, 10**400)],
        *[({"key": "user"}, bad) for bad in ({}, b"x", float("nan"), [[[[[1]]]]], [0] * 33)],
        ({"key": lambda user: user["id"]}, 7),
        ({"key": "absent"}, 7),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_value_is_an_invalid_job(app, options, value):
    task = throttled_task(register(app, throttled(LeakyBucket("1/s", **options))(plain)))
    with pytest.raises(InvalidJob, match="plain:leaky-bucket"):
        task.examine([value], {}, {})


def test_a_plan_changes_with_a_selectors_code_but_not_with_a_limit(app):
    def plan(rule):
        task = app.task(name=uuid.uuid4().hex, shared=False)(throttled(rule)(plain))
        return TaskSpec("send", throttled_task(task)).id

    first = plan(LeakyBucket("1/s", name="api", cost=lambda text: len(text) // 4))
    assert first == plan(LeakyBucket("9/s", name="api", cost=lambda text: len(text) // 4))
    assert first != plan(LeakyBucket("9/s", name="api", cost=lambda text: len(text) // 3))


def test_a_selector_cannot_want_the_bound_task(app):
    @throttled(LeakyBucket("1/s", key="self"))
    def function(self): ...

    with pytest.raises(InvalidRule, match="is the task"):
        throttled_task(register(app, function, bind=True))


def test_task_classes_and_other_decorators(app):
    def passes_on(function):
        return wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    class Mailer(Task):
        name = "mailer"

        @passes_on
        @throttled(LeakyBucket("1/s", key="to"))
        def run(self, to):
            return to

    [demand], _ = throttled_task(app.register_task(Mailer())).examine(["a"], {}, {})
    assert demand.key == "a"


def test_calls_that_reach_no_worker_need_no_store(app):
    rule = TokenBucket("1/day", burst=1, max_waiting=0)

    @throttled(rule)
    def double(n):
        rule.settle(5)
        if n is None:
            raise RetryAfter(5)
        return 2 * n

    task = register(app, double)
    with pytest.raises(TypeError):
        task.delay(1, 2)
    app.conf.task_always_eager = True
    assert [task(1), task.delay(2).get(), Throttler(app).enqueue(task.s(3)).get()] == [2, 4, 6]
    with pytest.raises(RetryAfter):
        task(None)
    with pytest.raises(RetryAfter):
        task.delay(None).get()

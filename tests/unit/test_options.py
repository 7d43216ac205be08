"""The options that move a limit, and those for tenants, repeats and machines."""

import sys
from datetime import date
from decimal import Decimal

import pytest
from celery import Celery

from throttle import (
    Adapt,
    Concurrency,
    FixedWindow,
    Header,
    Host,
    InvalidJob,
    InvalidRule,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    Unique,
    throttled,
)
from throttle.rules.declarations import throttled_task
from throttle.rules.kinds import spec_of
from throttle.rules.limits import Limit

NIGHT = "* 0-5 * * *"


def declare(*rules, **options):
    def sync(tenant, value=None, **more): ...

    app = Celery(broker="memory://", set_as_current=False)
    return throttled_task(app.task(name="sync", shared=False)(throttled(*rules, **options)(sync)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SlidingLog("1/s", adapt=True), "Only the two buckets and Concurrency"),
        (lambda: FixedWindow("1/s", warm_up=5), "Only the two buckets and Concurrency"),
        (lambda: LeakyBucket("1/s", adaptive=True), "Did you mean adapt="),
        (lambda: LeakyBucket("1/s", unique=True), "Give it to @throttled"),
        (lambda: LeakyBucket("1/s", adapt="yes"), "must be True, or an Adapt"),
        (lambda: LeakyBucket("1/s", adapt=Adapt), "must be True, or an Adapt"),
        (lambda: LeakyBucket("1/s", adapt=Adapt(floor=1)), "floor.*not a rate"),
        (lambda: LeakyBucket("1/s", adapt=Adapt(floor="61/min")), "above the limit"),
        (lambda: Concurrency(5, adapt=Adapt(floor="1/s")), "floor.*not a count"),
        (lambda: Concurrency(5, adapt=Adapt(floor=6)), "above the limit"),
        (lambda: Adapt(on="TimeoutError"), "exception class"),
        (lambda: Adapt(on=TimeoutError()), "exception class"),
        (lambda: Adapt(slower_than=0), "slower than 0"),
        (lambda: LeakyBucket("1/s", warm_up="soon"), "warm_up='soon' is not a duration"),
        (lambda: LeakyBucket("1/s", reserve=1), "Use a TokenBucket"),
        (lambda: TokenBucket("1/s", burst=5, reserve=5), "leaves jobs nothing"),
        (lambda: TokenBucket("1/s", burst=5, reserve=3, cost=3), "with 3 in reserve"),
        (lambda: Concurrency(5, reserve=0.5), "whole"),
        (lambda: Concurrency(5, reserve=2, during={NIGHT: 2}), "nothing of 2 at once"),
        (lambda: SlidingLog("9/s", cost=3, during={NIGHT: "2/s"}), "while it is 2/s"),
        (lambda: LeakyBucket("1/s", overflow="drop-oldest"), "past max_waiting"),
        (lambda: LeakyBucket("1/s", max_waiting=1, overflow="drop"), '"drop-oldest"'),
        (lambda: LeakyBucket("1/s", enforce="false"), "True or False"),
        (lambda: LeakyBucket("1/s", tz="Europe/Berlin"), "the clock of during"),
        (lambda: LeakyBucket("1/s", during=[NIGHT]), "must map"),
        (lambda: LeakyBucket("1/s", during={f"{n} * * * *": "2/s" for n in range(33)}), "up to 32"),
        (lambda: LeakyBucket("1/s", during={"22-6": "2/s"}), "needs 5 fields and has 1"),
        (lambda: LeakyBucket("1/s", during={"* 24 * * *": "2/s"}), "24 > 23"),
        (lambda: LeakyBucket("1/s", during={"* * * * 8": "2/s"}), "7 is Sunday"),
        (lambda: LeakyBucket("1/s", during={"*/0 * * * *": "2/s"}), "not a cron time"),
        (lambda: LeakyBucket("1/s", during={"1,,2 * * * *": "2/s"}), "not a cron time"),
        (lambda: LeakyBucket("1/s", during={"* * 30 2 *": "2/s"}), "not a cron time"),
        (lambda: LeakyBucket("30X tpm"), "'30x' is not a number"),
        (lambda: LeakyBucket("1/s", during={NIGHT: "0/s"}), 'or "paused"'),
        (lambda: LeakyBucket("1/s", during={NIGHT: None}), 'or "paused"'),
        (lambda: LeakyBucket("1/s", during={NIGHT: ("2/s", 5)}), "only for a TokenBucket"),
        (lambda: FixedWindow("1/s", during={NIGHT: "5/7min"}), "divides a day"),
        (lambda: LeakyBucket("1/s", sized_by="value"), "needs key="),
        (lambda: LeakyBucket("1/s", key=Host(), sized_by="value"), "cannot go with key=Host"),
        (lambda: LeakyBucket("1/s", key="a", sized_by=("a", "b")), "not a tuple"),
        (lambda: throttled(LeakyBucket("1/s", key="a", sized_by="plan"))(lambda a: 0), "'plan'"),
        (lambda: Concurrency(1, key=("tenant", Host())), "stands alone"),
        (lambda: Concurrency(1, cost=Host()), "stands alone"),
        (lambda: Concurrency(1, key=Host), "brackets"),
        (lambda: declare("1/s", fair_by=Host()), "stands alone"),
        (lambda: declare("1/s", unique=Host()), "stands alone"),
        (lambda: declare("1/s", weight="value"), "Add fair_by"),
        (lambda: declare("1/s", fair_by="tenant", weight=3), "not a selector"),
        (lambda: declare("1/s", unique=Unique), "brackets"),
        (lambda: throttled("1/s", unique="id")(lambda pk: 0), "'id'.*Choose from: pk"),
        (lambda: Unique(keep="newest"), '"last" or "first"'),
        (lambda: Unique(within=5), "Add quiet="),
        (lambda: Unique(quiet=-1), "quiet=-1"),
        (lambda: Concurrency(1).follow(remaining=0), "no quota to follow"),
    ],
)
def test_mistakes_fail_when_declared(make, message):
    with pytest.raises(InvalidRule, match=message):
        make()


@pytest.mark.parametrize(
    ("cron", "field"),
    [
        *[(f"* {hour} * * *", "hour") for hour in ("9-17:30", "9-11;14-16", "9-17-20", "mon")],
        *[(f"* * * * {day}", "weekday") for day in ("mon/wed", "mon\u2013fri", "mon#1", "may")],
        ("* * * mon *", "month"),
        ("* * ? * 1", "day"),
    ],
)
def test_cron_text_that_celery_would_read_only_in_part_is_refused(cron, field):
    with pytest.raises(InvalidRule, match=f"its {field}, "):
        LeakyBucket("1/s", during={cron: "2/s"})


def test_options_in_other_spellings():
    during = {"*/15 9 - 17 * * Sat, Sunday, tues-thurs/2": "2 at once"}
    rule = Concurrency(
        5, adapt=Adapt("2 at once"), during=during, max_waiting="1,000", overflow="Drop_Oldest"
    )
    limit = spec_of(rule).limit
    assert (limit.floor, limit.max_waiting, limit.overflow) == (2, 1000, "drop-oldest")
    assert limit.during[0][0] == "*/15 9-17 * * sat,sunday,tues-thurs/2"
    assert Unique(keep="First") == Unique(keep="first")


def test_options_that_are_off_leave_a_plain_limit():
    off = {"adapt": False, "warm_up": 0, "reserve": 0, "during": {}, "overflow": "refuse"}
    rule = TokenBucket("2/s", burst=4, enforce=True, **off)
    assert spec_of(rule).limit == Limit("token_bucket", 2, 1, 4)
    assert (rule.limit, Concurrency(5).limit) == ("2/s, burst 4", "5 at once")


def test_every_option_reaches_the_limit():
    rule = TokenBucket(
        "2/s",
        burst=4,
        key="tenant",
        adapt=Adapt("6/min", [OSError], "200ms"),
        warm_up="2min",
        reserve=1,
        max_waiting=7,
        overflow="drop-oldest",
        sized_by="value",
        enforce=False,
        during={NIGHT: "9/s", " *  9 * * MON": "Paused", "* 12 * * *": ("1/s", 2)},
        tz="europe/berlin",
    )
    plain = Limit("token_bucket", 2, 1, 4, max_waiting=7)
    during = (
        (NIGHT, plain.resized("9/s")),
        ("* 9 * * mon", None),
        ("* 12 * * *", plain.resized("1/s", 2)),
    )
    assert spec_of(rule).limit.plain() == plain
    assert vars(spec_of(rule).limit) == vars(plain) | {
        **{"floor": 0.1, "warm_up": 120, "reserve": 1, "overflow": "drop-oldest", "sized": True},
        **{"unenforced": True, "during": during, "during_tz": "Europe/Berlin"},
    }
    assert (spec_of(rule).adapt.on, spec_of(rule).adapt.slower_than) == ((OSError,), 0.2)
    assert spec_of(Concurrency(5, adapt=True)).limit.floor == 0
    assert rule in {rule}


@pytest.mark.parametrize("rule", [TokenBucket("3/s", burst=9), Concurrency(2), FixedWindow("5/mo")])
def test_a_limit_reads_back_as_it_is_shown(rule):
    assert spec_of(rule).limit.resized(rule.limit) == spec_of(rule).limit


def test_a_limit_for_each_host_is_another_rule_than_one_for_all():
    task = declare(Concurrency(2, key=Host()), Concurrency(9))
    assert [name for name, _ in task.rules] == ["sync:concurrency:Host()", "sync:concurrency"]


@pytest.mark.parametrize(
    ("make", "size", "limit"),
    [
        (lambda **o: LeakyBucket("1/s", **o), "600 per minute", "600/min"),
        (lambda **o: LeakyBucket("1/s", **o), " Unlimited", "unlimited"),
        (lambda **o: SlidingWindow("1/s", **o), None, "None"),
        (lambda **o: TokenBucket("1/s", burst=5, **o), "2/s", "2/s, burst 5"),
        (lambda **o: TokenBucket("1/s", burst=5, **o), ["2/s", 40], "2/s, burst 40"),
        (lambda **o: Concurrency(1, **o), 3, "3 at once"),
        (lambda **o: Concurrency(1, **o), "3", "3 at once"),
    ],
)
def test_a_job_carries_its_keys_limit(make, size, limit):
    [demand], _ = declare(make(key="tenant", sized_by="value")).examine(["a", size], {}, {})
    assert str(demand.limit) == limit


@pytest.mark.parametrize(
    "size",
    ["fast", "paused", "0/s", 5, True, {}, ["1/s", 4], "9" * 10**6],
    ids=lambda size: str(size)[:9],
)
def test_a_bad_size_fails_that_job(size):
    task = declare(LeakyBucket("1/s", key="tenant", sized_by="value"))
    with pytest.raises(InvalidJob, match="no limit for sync:leaky-bucket") as caught:
        task.examine(["a", size], {}, {})
    assert len(str(caught.value)) < 500


def test_weights():
    task = declare("1/s", fair_by="tenant", weight="value")
    weights = [task.weight(["a", each], {}, {}) for each in (3, 0.001, Decimal(1000), None)]
    assert weights == [3, 0.001, 1000, 1]
    for bad in 0, 1001, "heavy", True, float("nan"):
        with pytest.raises(InvalidJob, match="no weight"):
            task.weight(["a", bad], {}, {})


class Record:
    def __init__(self, pk):
        self.pk = pk

    def __repr__(self):
        return "<Record>"


def test_with_all_arguments_only_the_same_call_is_a_repeat():
    task = declare("1/s", unique=True)

    def value(*args, **kwargs):
        return task.unique_value(args, kwargs, {})

    assert value("a") == value(tenant="a") == value("a", value=None)
    assert value("a", {"x": 1, "y": (2,)}) == value("a", {"y": [2], "x": 1})
    assert value("a", Record(1)) == value("a", Record(1))
    different = [1, "1", True, [1], {1}, {1: 1}, {"1": 1}, ["a,b"], ["a", "b"], b"1", "\udc80"]
    different += [Record(1), Record(2), date(2030, 1, 1), "2030-01-01", "x" * 10**6, None]
    values = {value("a", each) for each in different} | {value("a", extra=1)}
    assert len(values) == len(different) + 1
    assert set(map(len, values)) == {32}


def test_with_a_key_other_arguments_do_not_count():
    task = declare("1/s", unique=Unique(("tenant", Header("region")), quiet="5s", within="1min"))
    first, same, other = (
        task.unique_value(args, {}, {"region": region})
        for args, region in [([7, "old"], "eu"), (["7", "new"], "eu"), ([7, "old"], "us")]
    )
    assert first == same != other
    assert (task.declaration.unique.quiet, task.declaration.unique.within) == (5, 60)
    assert declare("1/s", unique=False).unique_value(["a"], {}, {}) is None


def test_a_selector_that_exits_fails_only_its_job():
    def leave(tenant):
        sys.exit(3)

    for task, run in [
        (declare(LeakyBucket("1/s", key=leave)), "examine"),
        (declare(LeakyBucket("1/s", cost=leave)), "examine"),
        (declare(LeakyBucket("1/s", key="tenant", sized_by=leave)), "examine"),
        (declare("1/s", fair_by=leave), "examine"),
        (declare("1/s", fair_by="tenant", weight=leave), "weight"),
        (declare("1/s", unique=leave), "unique_value"),
    ]:
        with pytest.raises(InvalidJob, match="SystemExit: 3"):
            getattr(task, run)(["a"], {}, {})

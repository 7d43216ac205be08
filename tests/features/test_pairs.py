"""On each kind of rule, every two options either work together or are refused when declared."""

from itertools import combinations

import pytest
from celery import Celery

from throttle import (
    AnyOf,
    Concurrency,
    FixedWindow,
    Host,
    InvalidRule,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    Unique,
    throttled,
)
from throttle.rules import names
from throttle.store.admin import integrity
from throttle.testing import Simulation

JOBS = 12
WINDOWS = FixedWindow, SlidingWindow, SlidingLog
TASK_OPTIONS = {"fair_by", "weight", "unique"}
OPTIONS = {
    "key": {"key": "tenant"},
    "host": {"key": Host()},
    "any_of": {"key": AnyOf("us", "eu")},
    "cost": {"cost": lambda n: 1 + n % 2},
    "max_waiting": {"max_waiting": 3},
    "overflow": {"max_waiting": 3, "overflow": "drop-oldest"},
    "sized_by": {"key": "tenant", "sized_by": "size"},
    "during": {"tz": "Asia/Tokyo"},  # Its limit depends on the kind.
    "enforce": {"enforce": False},
    "adapt": {"adapt": True},
    "warm_up": {"warm_up": "10s"},
    "reserve": {"reserve": 1},
    "weight": {"fair_by": "tenant", "weight": lambda n: 1 + n},
    "unique": {"unique": Unique(lambda n: n // 2, quiet=1)},
}


def is_refused(kind, pair):
    return (
        pair in ({"host", "sized_by"}, {"any_of", "sized_by"})
        or (kind is LeakyBucket and "reserve" in pair)
        or (kind in WINDOWS and bool(pair & {"adapt", "warm_up"}))
    )


def size(kind, count):
    return count if kind is Concurrency else f"{count}/min"


def declare(kind, pair):
    given = {"burst": 4} if kind is TokenBucket else {}
    for option in sorted(pair, key=["host", "any_of"].count):  # Of two keys, a chosen one holds.
        given |= OPTIONS[option]
    if "during" in pair:
        given["during"] = {"* * * * *": size(kind, 3)}
    of_task = {name: given.pop(name) for name in TASK_OPTIONS & set(given)}
    names._named.clear()
    rule = kind(size(kind, 4), name="rule", **given)

    @throttled(rule, **of_task)
    def work(tenant, size, n): ...

    return rule, Celery(set_as_current=False).task(name="work", shared=False)(work)


def check_it_works(kind, pair, url):
    rule, work = declare(kind, pair)
    with Simulation(work.app, runtime=1, url=url) as simulation:
        throttler = simulation.throttler
        sent = [simulation.send(work.s("A", size(kind, 3), n)) for n in range(JOBS)]
        simulation.run(0)
        [status] = throttler.status("rule")
        assert (status.held == 0) == ("enforce" in pair and "unique" not in pair)
        assert len(throttler.jobs("rule")) == status.held
        assert sum(throttler.explain(each) is not None for each in sent) >= status.held
        assert throttler.forecast("rule").jobs == status.held
        assert integrity.check(throttler._connection.store) == []

        simulation.run()
        [status] = throttler.status("rule")
        refused, merged = status.totals["refused"], status.totals["merged"]
        assert len(simulation.starts) + refused + merged == JOBS
        assert bool(merged) == ("unique" in pair)
        assert not refused or (pair & {"max_waiting", "overflow"} and "enforce" not in pair)
        arguments = {"tenant": "A", "size": size(kind, 3), "n": 0}
        with throttler.acquire(rule, arguments=arguments, urgent=True, timeout="1h"):
            assert integrity.check(throttler._connection.store) == []


@pytest.mark.parametrize("kind", [LeakyBucket, TokenBucket, *WINDOWS, Concurrency])
@pytest.mark.parametrize(
    "pair", list(map(set, combinations(OPTIONS, 2))), ids=lambda pair: "+".join(sorted(pair))
)
def test_a_pair_works_or_is_refused(shared_redis, kind, pair):
    if is_refused(kind, pair):
        with pytest.raises(InvalidRule):
            declare(kind, pair)
    else:
        check_it_works(kind, pair, shared_redis.url)

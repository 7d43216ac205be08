"""`AnyOf`, as it is declared."""

import pickle
from enum import Enum

import pytest
from celery import Celery

from tests.support.world import make_plan
from throttle import (
    AnyOf,
    Concurrency,
    InvalidRule,
    LeakyBucket,
    Shard,
    Throttler,
    TokenBucket,
    Unique,
    throttled,
)

REGION = AnyOf("us", "eu")


def pace(key=REGION, **options):
    return LeakyBucket("1/s", key=key, **options)


def acquire(*rules):
    return Throttler(Celery(set_as_current=False)).acquire(*rules)


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: AnyOf(), "from 1 to 64"),
        (lambda: AnyOf(*range(65)), "from 1 to 64"),
        (lambda: AnyOf(["us", "eu"]), r"AnyOf\(\*keys\)"),
        (lambda: AnyOf({"us": 1}.keys()), r"AnyOf\(\*keys\)"),
        (lambda: AnyOf("us", None), "Key 2 .* is None"),
        (lambda: AnyOf(7, "eu", "7"), "Keys 1 and 3 .* are the same"),
        (lambda: AnyOf("us", object()), "a key is text"),
        (lambda: AnyOf("us", in_order="yes"), "True or False"),
        (lambda: pace(AnyOf), "lacks its keys"),
        (lambda: pace(("tenant", REGION)), "stands alone"),
        (lambda: pace(cost=REGION), "stands alone"),
        (lambda: throttled("1/s", fair_by=REGION), "stands alone"),
        (lambda: Unique(REGION), "stands alone"),
        (lambda: pace(sized_by="plan"), "cannot go with key=AnyOf"),
        (lambda: pace(limits={"ue": "2/s"}), "not one of the rule's AnyOf"),
        (lambda: pace(shard=Shard("wide", ways=2)), r"not Host\(\) or AnyOf"),
        (lambda: throttled(pace(), Concurrency(1, key=AnyOf("us"))), "different AnyOf"),
        (lambda: acquire(pace(name="a1"), pace(AnyOf("us"), name="a2")), "different AnyOf"),
        (lambda: throttled(pace(name="a3"), pace("user", name="a3")), "twice on one key"),
        (lambda: Concurrency(9, key=REGION, cost=5, limits={"us": 2, "eu": 4}), "could ever pass"),
    ],
)
def test_a_mistake_is_named_when_it_is_declared(declare, words):
    with pytest.raises(InvalidRule, match=words):
        declare()


def test_a_fixed_cost_need_only_fit_one_key():
    assert TokenBucket("1/s", burst=2, key=REGION, cost=5, limits={"eu": ("1/s", 5)}).cost == 5


def test_outside_a_job_the_first_key_is_chosen_as_it_was_given():
    Region = Enum("Region", {"US": "us", "EU": "eu"})
    assert AnyOf(*Region).chosen is Region.US
    assert AnyOf(0, 1).chosen == 0


def test_it_is_a_value():
    assert (
        pickle.loads(pickle.dumps(REGION)) == AnyOf("us", "eu") != AnyOf("us", "eu", in_order=True)
    )
    assert repr(AnyOf(1, "a", in_order=True)) == "AnyOf(1, 'a', in_order=True)"


def test_only_a_change_that_matters_files_jobs_again_and_none_renames_the_rule():
    pools = [REGION, AnyOf("eu", "us"), AnyOf("us", "eu", "ap"), AnyOf("us", "eu", in_order=True)]
    specs = [make_plan("ask", pace(pool)) for pool in pools]
    assert [[each.id for each in specs].index(spec.id) for spec in specs] == [0, 0, 2, 3]
    assert {spec.rules[0][0] for spec in specs} == {"ask:leaky-bucket/s:AnyOf()"}

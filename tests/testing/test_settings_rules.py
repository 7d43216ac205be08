"""Rules that come from `throttle_rules` and `throttle_rate_limits`, and tasks that have none."""

import pickle

import pytest
from celery.signals import before_task_publish
from prometheus_client import generate_latest

from throttle import (
    Concurrency,
    Header,
    InvalidRule,
    LeakyBucket,
    Shard,
    TokenBucket,
    Unique,
    UnknownRule,
    throttled,
)
from throttle.flower.metrics import Scrape
from throttle.rules.configured import check_settings
from throttle.rules.declarations import throttled_task, throttled_tasks


def nothing(): ...


def limits(task):
    found = throttled_task(task)
    return {name: rule.limit for name, rule in found.rules} if found else {}


def starts(simulation, *signatures):
    for signature in signatures:
        simulation.send(signature)
    simulation.run()
    return [round(start.at, 1) for start in simulation.starts]


def test_a_named_rule_is_shared_by_a_globs_tasks(app, task, simulate):
    tasks = [task(name=f"crm.{name}") for name in "abc"]
    app.conf.throttle_rules = {"crm.*": LeakyBucket("4/s", name="crm", margin=0)}
    with simulate() as simulation:
        assert starts(simulation, *(each.s() for each in tasks * 3))[-1] == 2


def test_an_unnamed_rule_gives_each_task_a_limit(app, task, simulate):
    tasks, rule = [task(name=f"crm.{name}") for name in "ab"], LeakyBucket("1/s", margin=0)
    app.conf.throttle_rules = {"crm.*": [rule]}
    with simulate() as simulation:
        assert starts(simulation, *(each.s() for each in tasks * 2)) == [0, 0, 1, 1]
        with pytest.raises(UnknownRule, match=r"Name one, such as 'crm\..:leaky-bucket/s'"):
            simulation.throttler.pause(rule)


def test_an_exact_name_wins_and_else_the_first_glob(app, task):
    one, two, other = task(name="crm.one"), task(name="crm.two"), task(name="other")
    app.conf.throttle_rules = {"crm.*": "1/s", "*": "2/s", "crm.two": "3/s"}
    assert [[*limits(each).values()] for each in (one, other, two)] == [["1/s"], ["2/s"], ["3/s"]]
    assert not any(name.startswith("celery.") for name in throttled_tasks(app.tasks))
    app.conf.throttle_rules["celery.backend_cleanup"] = "1/h"
    assert limits(app.tasks["celery.backend_cleanup"])


def test_a_decorator_holds_too(app, task):
    job = task("1/s", fair_by="user")
    app.conf.throttle_rules = {"job": throttled(Concurrency(2), unique=True)}
    declaration = throttled_task(job).declaration
    assert [*limits(job).values()] == ["1/s", "2 at once"]
    assert declaration.fair_by
    assert declaration.unique


def test_a_task_with_no_rule_loses_its_stand_in_to_a_real_one(app, task):
    job = task(fair_by="user", name="job")
    assert limits(job) == {"job:no-rule": "unlimited"}
    app.conf.throttle_rules = {"job": "5/s"}
    assert limits(job) == {"job:leaky-bucket/s": "5/s"}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["job"], "throttle_rules must map"),
        ({"job": None}, r"throttle_rules\['job'\]: None will not do"),
        ({"job": 5}, "5 will not do"),
        ({"job": []}, "Give from 1 to 16 rules"),
        ({"job": ["1/s", throttled("2/min")]}, "or one throttled"),
        ({"absent": "fast"}, r"throttle_rules\['absent'\]: 'fast' is not a rate"),
        ({"job": throttled(fair_by="plan")}, "job, under .*decorator sets fair_by= too"),
        ({"j*": Concurrency(1, key="tenant")}, r"job, under throttle_rules\['j\*'\].*'tenant'"),
        ({"job": "9/s"}, "Give each a name="),
        ({"job": Concurrency(1, shard=Shard("far"))}, "must share a slot"),
        ({"celery.map": "1/s"}, "only runs others"),
        ({"job": Concurrency(1, name="x"), "b": Concurrency(2, name="x")}, "share a name"),
    ],
)
def test_mistakes(app, task, entries, message):
    task("1/s", fair_by="user")
    app.conf.throttle_rules = entries
    with pytest.raises(InvalidRule, match=message):
        check_settings(app), throttled_tasks(app.tasks)


def test_an_async_task_is_refused_as_by_the_decorator(app):
    @app.task(name="job", shared=False)
    async def job(): ...

    app.conf.throttle_rules = {"job": "1/s"}
    with pytest.raises(InvalidRule, match=r"job, under .* is async"):
        throttled_tasks(app.tasks)


def test_settings_that_throttle_nothing_are_named(app, task):
    app.conf.task_annotations = [{"shop.crm.pull": {"throttle": "1/s"}, "*": {"acks_late": True}}]
    task(name="shop.crm.pull"), task(name="shop.mail.send")
    app.conf.throttle_rules = dict.fromkeys(["shop.mail.sned", "crm.*", "shop.*"], "1/s")
    typo, glob, annotation = check_settings(app)
    assert "['shop.mail.sned'] matches no task. The nearest is 'shop.mail.send'" in typo
    assert "['crm.*'] matches no task. The nearest is 'shop.crm.pull'" in glob
    assert "task_annotations['shop.crm.pull']" in annotation
    assert "throttle_rules" in annotation


@pytest.mark.parametrize(
    ("rate_limit", "limit"),
    [
        ("5/s", "5/s"),
        ("100/m", "100/min"),
        ("2/h", "2/h"),
        ("1.125/s", "1.1250/s"),
        ("1500/m", "1500/min"),
        ("7", "7/s"),
        (0.5, "0.5/s"),
        (0, None),
        ("0/s", None),
        (None, None),
    ],
)
def test_celerys_rate_limits_become_rules(app, rate_limit, limit):
    app.conf.throttle_rate_limits = "true"
    job = app.task(name="job", shared=False, rate_limit=rate_limit)(nothing)
    assert limits(job) == ({"job:rate_limit": limit} if limit else {})


def test_rate_limits_from_other_settings(app, task):
    app.conf.update(task_default_rate_limit="3/s", task_annotations={"b": {"rate_limit": "9/m"}})
    first, second = task(name="a"), task(Concurrency(1, shard=Shard("far")), name="b")
    assert not limits(first)
    app.conf.throttle_rate_limits = True
    assert limits(first) == {"a:rate_limit": "3/s"}
    assert limits(second) == {"b:concurrency": "1 at once", "b:rate_limit": "9/min"}
    assert not any(name.startswith("celery.") for name in throttled_tasks(app.tasks))
    app.conf.worker_disable_rate_limits = True
    assert not limits(first)


def test_an_override_may_raise_a_shared_rate_limit(app, simulate):
    app.conf.throttle_rate_limits = True
    job = app.task(name="job", shared=False, rate_limit="1/m")(nothing)
    with simulate() as simulation:
        simulation.throttler.override("job", "10/s")
        assert starts(simulation, *[job.s()] * 11)[-1] == 1


def test_unlimited_runs_freely_until_an_override(app, task, simulate):
    job = task()
    app.conf.throttle_rules = {"job": "unlimited"}
    with simulate() as simulation:
        assert starts(simulation, *[job.s()] * 50) == [0] * 50
        simulation.throttler.override("job", "1/s")
        *_, second, third = starts(simulation, *[job.s()] * 3)
        assert third - second == pytest.approx(1, abs=0.11)


def test_fair_by_alone_shares_the_slots(app, simulate):
    @app.task(name="job", shared=False)
    @throttled(fair_by="tenant")
    def job(tenant): ...

    with simulate(slots=2, runtime=10) as simulation:
        simulation.throttler.pause("job")
        ids = [simulation.send(job.s(tenant)) for tenant in ["big"] * 1000 + ["small"] * 2]
        [status] = simulation.throttler.status("job")
        assert (status.limit, status.held, status.paused) == ("unlimited", 1002, True)
        simulation.throttler.resume("job")
        simulation.run(25)
        assert simulation.throttler.explain(ids[999]).reason == "no slot"
        metrics = generate_latest(Scrape(True, simulation.throttler.status(), [], {})).decode()
        assert 'throttle_running_jobs{rule="job:no-rule"} 2.0' in metrics
        assert [each.args[0] for each in simulation.starts].count("small") == 2


def test_its_jobs_are_stamped(app, task):
    def headers_of(name):
        headers = {"argsrepr": "()", "kwargsrepr": "{}"}
        before_task_publish.send(sender=name, body=((), {}, {}), headers=headers)
        return headers

    task(name="stamped.job"), task(name="unstamped.job")
    app.conf.throttle_rules = {"stamped.*": "1/s"}
    app.finalize()
    assert "throttle_sent" in headers_of("stamped.job")
    assert "throttle_sent" not in headers_of("unstamped.job")


def size(cost):
    return cost


def test_an_entry_can_be_pickled_for_a_spawned_pool(app, task):
    rule = TokenBucket("1/s", burst=5, key=("user", Header("h")), cost=size, adapt=True)
    job, entry = task(), throttled(rule, fair_by="plan", unique=Unique())
    app.conf.throttle_rules = pickle.loads(pickle.dumps({"job": entry}))
    [demand], group = throttled_task(job).examine(("ann", 3, "pro"), {}, {"h": "x"})
    assert (demand.key, demand.cost, group) == (("ann", "x"), 3, "pro")

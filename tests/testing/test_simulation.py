"""`Simulation`, as an app's tests would use it."""

from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from celery import Celery

from throttle import (
    BacklogFull,
    Concurrency,
    FixedWindow,
    Host,
    InvalidRule,
    LeakyBucket,
    StoreUnavailable,
    Unique,
    throttled,
)
from throttle.testing import Simulation


def pace(rate="1/s", **options):
    return LeakyBucket(rate, margin=0, **options)


def times(simulation, user=None):
    return [round(each.at, 3) for each in simulation.starts if user in (None, *each.args[:1])]


def run(simulation, signatures):
    with simulation:
        for signature in signatures:
            simulation.send(signature)
        simulation.run()
    return simulation


def test_a_daily_quota_on_a_private_server(app, task):
    job = task(FixedWindow("1000/day", tz="Asia/Tokyo"))
    start = datetime(2030, 1, 1, 18, tzinfo=ZoneInfo("Asia/Tokyo"))
    simulation = run(Simulation(app, start=start), [job.s(n, plan="x") for n in range(3000)])
    assert Counter(each.at // 3600 for each in simulation.starts) == {0: 1000, 6: 1000, 30: 1000}
    assert [each.args for each in simulation.starts] == [(n,) for n in range(3000)]
    assert (simulation.starts[0].task, simulation.starts[0].kwargs) == ("job", {"plan": "x"})


def test_on_a_given_server_it_leaves_no_key_and_touches_no_other(task, simulate, shared_redis):
    shared_redis.client.set("throttle:{throttle}:bystander", 1)
    with simulate() as simulation:
        simulation.send(task("1/s").s())
        assert shared_redis.client.keys("simulation*")
    assert not shared_redis.client.keys("simulation*")
    assert shared_redis.client.delete("throttle:{throttle}:bystander")


def test_slots_and_runtime(task, simulate):
    job, plain = task("1000000/s"), task(name="plain")
    signatures = [job.s(), job.s(), plain.s(), plain.s().set(queue="other"), job.s()]
    assert times(run(simulate(slots=2, runtime="1min"), signatures)) == [0, 0, 60, 60, 120]


def test_time_passes_only_in_run_and_messages_go_by_it(task, simulate):
    job = task(pace("1/min"))
    with simulate(start=datetime(2001, 1, 1)) as simulation:
        simulation.run("1h")
        simulation.send(job.s("first"))
        simulation.send(job.s("late").set(expires=30))
        simulation.send(job.s("low").set(priority=9))
        simulation.send(job.s("high").set(priority=1))
        simulation.send(job.s("timed").set(countdown=86400))
        assert times(simulation) == [3600]
        simulation.run()
        assert simulation.throttler.status("job")[0].totals["expired"] == 1
    assert [each.args[0] for each in simulation.starts] == ["first", "high", "low", "timed"]
    assert times(simulation) == [3600, 3660, 3720, 90_000]


def test_the_throttler_sees_and_steers_the_simulation(task, simulate):
    job = task(pace())
    with simulate() as simulation:
        throttler = simulation.throttler
        throttler.pause("job")
        ids = [simulation.send(job.s(n)) for n in range(4)]
        assert [each.task_id for each in throttler.jobs("job")] == ids
        simulation.run()
        assert throttler.cancel(ids[0])
        throttler.override("job", "1/min")
        throttler.resume("job")
        simulation.run()
        with pytest.raises(InvalidRule, match="no broker"):
            throttler.requeue()
    assert times(simulation) == [0, 60, 120]
    assert [each.task_id for each in simulation.starts] == ids[1:]


def test_callers_and_producers_wait_in_simulated_time(task, simulate):
    rule = pace("1/min", max_waiting=1, name="api")
    job = task(rule)
    with simulate() as simulation:
        throttler = simulation.throttler
        with pytest.raises(BacklogFull) as caught:
            throttler.enqueue_many([job.s()] * 3)
        assert len(caught.value.accepted) == 2
        throttler.enqueue(job.s(), timeout="1h")
        with throttler.acquire(rule, urgent=True, timeout="1h"):
            pass
        simulation.run()
    assert times(simulation) == [0, 60, 180]


def test_sized_by(task, simulate):
    job = task(pace("1/h", key="user", sized_by="plan"))
    signatures = [job.s("a", plan="2/s"), job.s("b", plan="1/s")] * 3
    simulation = run(simulate(), signatures)
    assert (times(simulation, "a"), times(simulation, "b")) == ([0, 0.5, 1], [0, 1, 2])


def test_weight(task, simulate):
    job = task(pace("100/s"), fair_by="user", weight="cost")
    simulation = run(simulate(), [job.s("a", 3), job.s("b", 1)] * 100)
    assert 73 <= Counter(each.args[0] for each in simulation.starts[:100])["a"] <= 77


def test_unique(task, simulate):
    job = task(pace("100/s"), unique=Unique("user", quiet="5s"))
    with simulate() as simulation:
        for version in range(3):
            simulation.send(job.s("a", plan=version))
            simulation.run(1)
        simulation.run()
    assert [(each.at, each.kwargs) for each in simulation.starts] == [(7, {"plan": 2})]


def test_host(task, simulate):
    job = task(Concurrency(2, key=Host()))
    assert times(run(simulate(runtime=10), [job.s()] * 5)) == [0, 0, 10, 10, 20]


def test_a_rule_that_is_not_enforced(task, simulate):
    job = task(pace("10/s", enforce=False))
    with simulate() as simulation:
        for _ in range(100):
            simulation.send(job.s())
        simulation.run()
        [status] = simulation.throttler.status()
    assert times(simulation) == [0] * 100
    assert (status.totals["would_hold"], status.would_wait) == (99, pytest.approx(10, rel=0.1))


def test_a_schedule(task, simulate):
    job = task(pace(during={"* 0-5 * * *": "paused"}))
    assert times(run(simulate(start=datetime(2030, 1, 1)), [job.s()] * 2)) == [21600, 21601]


def test_run_ends_under_a_schedule_that_never_lets_a_job_start(task, simulate):
    assert run(simulate(), [task(pace(during={"* * * * *": "paused"})).s()]).starts == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"start": "today"}, "datetime"), ({"slots": 0}, "slots"), ({"runtime": -1}, "runtime")],
)
def test_a_bad_option_is_named(app, options, cause):
    with pytest.raises(InvalidRule, match=cause):
        Simulation(app, **options)


def test_it_must_be_entered_and_needs_a_server(monkeypatch):
    simulation = Simulation(Celery(set_as_current=False))
    with pytest.raises(InvalidRule, match="with Simulation"):
        simulation.run()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(StoreUnavailable, match="give Simulation a url"), simulation:
        pass


def test_celerys_rate_limit_holds_as_on_one_worker(app, simulate):
    @app.task(rate_limit="2/s", shared=False)
    @throttled(Concurrency(5))
    def job(): ...

    with simulate() as simulation:
        for _ in range(3):
            simulation.send(job.s())
        simulation.run()
    assert times(simulation) == [0, 0.5, 1]

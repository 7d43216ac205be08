"""Inside a worker, every call of a throttled function takes permits of its own."""

import pytest
from celery import Celery
from celery.contrib.testing.worker import start_worker

from harness.processes import wait_for
from throttle import RateLimited, throttled

MACHINES = ["one"]
TASKS = """
import functools
from concurrent.futures import ThreadPoolExecutor
from celery import Task

def count_granted(call):
    granted = 0
    for _ in range(5):
        try:
            call()
            granted += 1
        except RateLimited:
            pass
    return granted

@task(bind=True, autoretry_for=(OSError,))
@throttled(SlidingLog("3/day", key="way"))
def scarce(self, way):
    return way

WAYS = {
    "direct": lambda: scarce("direct"),
    "run": lambda: scarce.run(way="run"),
    "apply": lambda: scarce.apply(["apply"], throw=True),
    "thread": lambda: ThreadPoolExecutor().submit(scarce, "thread").result(),
}

@task
def call(way):
    return count_granted(WAYS[way])

@task
@throttled(SlidingLog("1/day", key="token"))
def signed(token):
    pass

@task
def complain(token):
    try:
        for _ in range(2):
            signed.apply([token if token not in complain.request.argsrepr else "other"], throw=True)
    except RateLimited as error:
        return str(error)

class Base(Task):
    @throttled(SlidingLog("3/day"))
    def run(self):
        pass

class Child(Base):
    name = "child"

    def run(self):
        return count_granted(super().run)

child = app.register_task(Child())

@task
@throttled(SlidingLog("4/day", key="tree"), Concurrency(1, key="tree"))
def descend(tree, depth=1):
    try:
        return descend(tree, depth + 1)
    except RateLimited:
        return depth

def five_times(function):
    return functools.wraps(function)(lambda: count_granted(function))

@task
@five_times
@throttled(SlidingLog("3/day"), Concurrency(1))
def insistent():
    pass

@task
@throttled("5/s")
def paced():
    record("paced")

@task
@throttled(SlidingLog("3/day", key=Header("tenant")))
def by_tenant():
    pass

@task
@throttled("1000/s")
def pausable():
    pass

tokens = TokenBucket("1/day", burst=100, cost=10)

@task
@throttled(tokens)
def costly():
    tokens.settle(50)

quota = SlidingLog("100/day")

@task
@throttled(quota)
def following():
    quota.follow(remaining=1, resets_in=3600)

@task
def call_five(name):
    return count_granted(app.tasks[name])

@task
@throttled("1000/s")
def refused():
    raise RetryAfter(3600)

inner = LeakyBucket("1000/s", name="inner")

@task
@throttled(LeakyBucket("1000/s", key="way"))
def outer(way):
    if way == "call":
        refused()
    with Throttler(app).acquire(inner):
        raise RetryAfter(3600)

@task
@throttled(SlidingLog("1/30s"))
def on_loop():
    pass

@signals.task_received.connect(weak=False)
def received(request, **_):
    if request.name == "probe":
        record("on loop", granted=count_granted(on_loop))

@task
def probe():
    pass
"""


@pytest.mark.parametrize("way", ["direct", "run", "apply", "thread"])
def test_a_call_spends_the_limit_of_the_tasks_jobs(fleet, way):
    assert fleet.module.scarce.delay(way).get(timeout=60) == way
    assert fleet.module.call.delay(way).get(timeout=60) == 2


def test_a_call_hides_its_key_only_if_its_caller_hides_its_arguments(fleet):
    def refusal(**options):
        return fleet.module.complain.apply_async(["s3cret"], **options).get(timeout=60)

    assert "'other'" in refusal()
    assert "s3cret" not in refusal(argsrepr="(hidden)")


def test_a_base_classs_run_is_limited(fleet):
    assert fleet.module.child.delay().get(timeout=60) == 3


def test_recursion_spends_the_rate_and_keeps_its_concurrency_permit(fleet):
    assert fleet.module.descend.delay("oak").get(timeout=50) == 4


def test_a_decorator_that_calls_again_needs_another_permit(fleet):
    assert fleet.module.insistent.delay().get(timeout=50) == 3


def test_a_call_waits_for_its_permit(fleet):
    assert fleet.module.call_five.delay("paced").get(timeout=60) == 5
    starts = fleet.records("paced")
    assert starts[-1].time - starts[0].time > 0.6


def test_a_call_has_the_headers_of_its_caller(fleet):
    def granted(tenant):
        sent = fleet.module.call_five.apply_async(["by_tenant"], headers={"tenant": tenant})
        return sent.get(timeout=60)

    assert [granted(tenant) for tenant in "aba"] == [3, 3, 0]


def test_a_pause_of_the_task_holds_a_call(fleet):
    assert fleet.module.call_five.delay("pausable").get(timeout=60) == 5
    fleet.throttler.pause("pausable")
    assert fleet.module.call_five.delay("pausable").get(timeout=60) == 0


@pytest.mark.parametrize("task", ["costly", "following"])
def test_settle_and_follow_reach_an_unnamed_rule(fleet, task):
    assert fleet.module.call_five.delay(task).get(timeout=60) == 2


@pytest.mark.parametrize(("way", "paused"), [("call", "refused"), ("acquire", "inner")])
def test_retry_after_pauses_only_the_inner_rules(fleet, way, paused):
    sent = fleet.module.outer.delay(way)
    wait_for(
        lambda: any(x.task_id == sent.id and x.due_in > 3000 for x in fleet.throttler.jobs("outer"))
    )
    assert fleet.throttler.status(paused)[0].pauses
    assert not fleet.throttler.status("outer")[0].pauses


def test_a_call_on_the_workers_loop_does_not_wait(fleet):
    fleet.module.probe.delay().get(timeout=60)
    assert [each.granted for each in fleet.records("on loop")] == [1]


def test_a_call_outside_a_worker_takes_no_permit(fleet):
    assert [fleet.module.call("direct"), fleet.module.call.apply(["apply"]).get()] == [5, 5]


@pytest.mark.parametrize("pool", ["threads", "solo", "gevent", "eventlet", "spawn"])
def test_every_pool_limits_calls_and_maps(project, pool):
    spawns = pool == "spawn"
    proj = project.define(TASKS, **({"worker_pool_start_method": "spawn"} if spawns else {}))
    project.worker(pool="prefork" if spawns else pool, concurrency=1)
    assert [proj.call.delay(way).get(timeout=60) for way in ("direct", "thread")] == [3, 3]
    assert proj.call_five.delay("paced").get(timeout=60) == 5
    proj.probe.delay().get(timeout=60)
    assert project.records("on loop")[0].granted == 1
    project.throttler.pause("paced")
    mapped = proj.paced.starmap([(), ()]).delay()
    proj.probe.delay().get(timeout=60)
    assert not mapped.ready()
    project.throttler.resume("paced")
    assert mapped.get(timeout=60) == [None, None]


def test_the_thread_beside_an_embedded_worker_is_outside_it(own_redis):
    app = Celery(broker="memory://", backend="cache+memory://", set_as_current=False)
    app.conf.update(throttle_url=own_redis.url, broker_transport_options={"polling_interval": 0.01})

    @app.task(shared=False)
    @throttled("1/day")
    def rare():
        pass

    @app.task(shared=False)
    def twice():
        rare()
        with pytest.raises(RateLimited):
            rare()

    with start_worker(app, perform_ping_check=False):
        twice.delay().get(timeout=60, interval=0.05)
        rare()
    rare()

"""Real workers, on tasks that only the settings throttle."""

import time
from contextlib import suppress
from urllib.request import urlopen

import pytest

from harness.processes import free_port, wait_for
from tests.support import project as support

CONFIGURED = """
    calls = LeakyBucket("1000/s", name="calls", cost="cost")
    app.conf.throttle_rules = {
        "plain": throttled(Concurrency(5, key="user"), fair_by=Header("tenant")),
        "re*": calls,
        "both": Concurrency(3),
        "plane": "1/s",
    }

    @task
    def plain(user):
        return current_job() and current_job().keys

    @task(bind=True, autoretry_for=(Exception,), default_retry_delay=0)
    def refused(self, cost=1):
        if current_job().deliveries == 1:
            raise RetryAfter(0.01)
        if not self.request.retries:
            raise KeyError
        return self.request.retries

    @task
    @throttled("1000/s")
    def both(number):
        return number

    @task
    def caller():
        return plain("ann"), both(1)
"""
UNCHANGED = """
    @task(rate_limit="5/s")
    def hook():
        record()

    @task
    def free():
        pass

    @task
    def caller():
        free()
"""


def test_they_behave_as_decorated_tasks_do(project):
    tasks, throttler = project.define(CONFIGURED), project.throttler
    worker = project.worker()
    assert "['plane'] matches no task. The nearest is 'plain'" in worker.output
    assert tasks.plain.delay("ann").get(60) == {"plain:concurrency:user": "ann"}
    assert throttler.enqueue(tasks.refused.s()).get(60) == 1
    wait_for(lambda: throttler.status("calls")[0].totals["succeeded"], "its end was reported")
    totals = throttler.status("calls")[0].totals
    assert (totals["deferred"], totals["retried"]) == (2, 1)
    ways = tasks.both.s(1), tasks.both.map([1]), tasks.caller.s()
    assert [each.delay().get(60) for each in ways] == [1, [1], [None, 1]]
    assert [each.totals["started"] for each in throttler.status("both")] == [3, 3]
    project.wait_listening(worker)
    shown = project.app.control.inspect([worker.name], timeout=60).conf()[worker.name]
    assert "name='calls'" in shown["throttle_rules"]["re*"]
    throttler.pause("plain", key="bob")
    held = tasks.plain.delay("bob")
    project.wait_held("plain", 1)
    assert throttler.explain(held.id).reason == "paused"


@pytest.fixture
def unchanged(project, monkeypatch):
    """An app that does not import `throttle`."""
    monkeypatch.setattr(support, "PREAMBLE", support.PREAMBLE.replace("from throttle import *", ""))
    project.define(UNCHANGED, throttle_rate_limits=True)
    return project


def test_a_rate_limit_holds_over_all_workers_and_flowers_form_changes_it(unchanged):
    project, port = unchanged, free_port()
    flower = project.celery(
        "flower", "--address=127.0.0.1", f"--port={port}", env={"FLOWER_UNAUTHENTICATED_API": "1"}
    )
    first, *_ = project.workers(3, pool="solo")
    project.throttler.pause("hook")
    for _ in range(12):
        project.module.hook.delay()
    project.wait_held("hook", 12)
    began = time.time()
    project.throttler.resume("hook")
    assert project.wait_records(12)[-1].time - began >= 11 / 5

    def limit():
        return project.throttler.status("hook")[0].limit

    def post():
        form = f"workername={first.name}&ratelimit=600/m".encode()
        with suppress(OSError):  # Flower has not started, or has not heard from the worker.
            urlopen(f"http://127.0.0.1:{port}/api/workers?refresh=1", timeout=10).close()
            urlopen(f"http://127.0.0.1:{port}/api/task/rate-limit/hook", form, timeout=10).close()
        return limit() == "600/min"

    flower.wait_until(post, "Flower's form changed the limit")

    def command(rate_limit, task="hook"):
        options = {"destination": [first.name], "reply": True, "timeout": 60}
        return project.app.control.rate_limit(task, rate_limit, **options)[0][first.name]

    assert "unlimited over all workers" in command(0)["ok"]
    assert limit() == "unlimited"
    assert "not one of Celery's" in command("fast")["error"]
    assert command("5/s")["ok"]
    assert project.throttler.status("hook")[0].overrides == []
    assert command("1/s", "free") == {"ok": "new rate limit set successfully"}


def test_a_spawned_pool_needs_no_import_either(unchanged):
    tasks = unchanged.define(
        UNCHANGED, throttle_rules={"free": "1/h"}, worker_pool_start_method="spawn"
    )
    unchanged.worker(concurrency=1)
    tasks.caller.delay().get(60)
    tasks.free.delay()
    unchanged.wait_held("free", 1)  # The direct call has spent the permit.


def test_a_spawned_pool_says_what_it_cannot_pickle(project):
    source = """
    app.conf.throttle_rules = {"free": Concurrency(1, key=lambda: 1)}
    """
    project.define(UNCHANGED + source, worker_pool_start_method="spawn")
    worker = project.worker(wait=False)
    assert worker.popen.wait(60) == 1
    assert "Use named functions for lambdas" in worker.output

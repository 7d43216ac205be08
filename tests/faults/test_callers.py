"""`Throttler` and its `acquire`, against a backlog, a dead caller and a dead store."""

import sys
import time

import pytest

from harness.processes import Process, wait_for
from harness.proxy import Proxy
from throttle import RateLimited, StoreUnavailable, Throttler
from throttle.store.connection.address import TIMEOUT

SHARED = """
pace = LeakyBucket("10/s", name="pace")
one = Concurrency(1, name="one")

@task(ignore_result=True)
@throttled(pace)
def send(n):
    record("send", n=n)
"""


@pytest.mark.timeout(400)
def test_a_caller_gets_its_turn_against_10_000_held_jobs_even_from_afar(project, shared_redis):
    proj = project.define(SHARED, worker_prefetch_multiplier=100)
    project.worker()
    project.throttler.pause("send")
    with project.app.producer_or_acquire() as producer:
        for n in range(10_000):
            proj.send.apply_async([n], producer=producer)
    wait_for(lambda: project.held("pace") == 10_000, "the backlog", timeout=300)
    project.throttler.resume("send")
    project.wait_records(3)

    for delay in (0, 0.05):
        with Proxy(shared_redis.port, delay) as proxy:
            project.app.conf.throttle_url = proxy.url
            throttler, before = Throttler(project.app), len(project.records())
            for _ in range(10):
                with throttler.acquire(proj.pace, timeout=20):  # The backlog needs 1,000 s.
                    pass
            project.wait_records(before + 5)
    assert project.held("pace") > 5000


def test_a_callers_permit_outlasts_its_lease_and_is_freed_when_the_caller_is_killed(project):
    proj = project.define(SHARED, throttle_lease=3)
    script = (
        f"from {project.name} import *\n"
        "with Throttler(app).acquire(one):\n    record('inside')\n    time.sleep(600)"
    )
    caller = Process([sys.executable, "-c", script], project.folder / "log", cwd=project.folder)
    project.processes.append(caller)
    project.wait_records(1, "inside")
    with pytest.raises(RateLimited), project.throttler.acquire(proj.one, timeout=7):
        pass
    caller.kill()
    with project.throttler.acquire(proj.one, timeout=25):
        assert project.throttler.status("one")[0].running == 1


def calls(proj, throttler):
    def acquire():
        with throttler.acquire(proj.pace, timeout=None):
            pytest.fail("The block ran without a permit.")

    return [throttler.status, acquire, lambda: throttler.pause("send"), throttler.queues]


def test_a_store_that_refuses_connections_is_an_error_that_names_it(project, store):
    proj = project.define(SHARED, throttle_url=store.url.replace("//", "//:hunter2@"))
    store.kill()
    for call in calls(proj, project.throttler):
        with pytest.raises(StoreUnavailable, match=f"127.0.0.1:{store.port}") as caught:
            call()
        assert "hunter2" not in str(caught.getrepr(style="native"))


@pytest.mark.parametrize("scheme", ["redis", "redis+cluster", "sentinel"])
def test_a_store_that_never_answers_is_an_error_in_bounded_time(project, proxy, scheme):
    proxy.is_silent = True
    proj = project.define(
        SHARED,
        throttle_url=f"{scheme}://127.0.0.1:{proxy.port}",
        throttle_options={"master_name": "store"} if scheme == "sentinel" else {},
    )
    began = time.monotonic()
    with pytest.raises(StoreUnavailable):
        calls(proj, project.throttler)[1]()
    assert time.monotonic() - began < 4 * TIMEOUT

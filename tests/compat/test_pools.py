"""What only a throttled task can do, in every pool: RetryAfter, settle, and giving permits back."""

import pytest

from harness.processes import wait_for
from tests.support.project import Project

TASKS = """
    from celery.exceptions import Ignore

    tokens = TokenBucket("1/day", burst=100, name="tokens", cost=60)

    @task(bind=True, autoretry_for=(Exception,), max_retries=0)
    @throttled("1000/s")
    def call(self, n):
        record("call", n=n)
        if not os.path.exists("told"):
            open("told", "w").close()
            raise RetryAfter(0.5)
        return self.request.retries

    @task
    @throttled(tokens)
    def spend(actual):
        tokens.settle(actual)

    @task(bind=True, max_retries=1, default_retry_delay=0)
    @throttled(Concurrency(1))
    def alone(self, ending):
        record("alone", step="in")
        time.sleep(0.02)
        record("alone", step="out")
        if ending == "retry":
            raise self.retry()
        if ending != "return":
            raise {"fail": ValueError, "ignore": Ignore}[ending]

    @task
    @throttled(Concurrency(2))
    def pair(n):
        record("pair", n=n)
        wait_for_file("go")

    @task
    @throttled("1000/s")
    def wide():
        record("wide")
        wait_for_file("all in")

    @task
    def ordinary(n):
        return n
"""
POOLS = {
    "prefork": ("prefork", []),
    "autoscale": ("prefork", ["--autoscale=3,0", "--max-tasks-per-child=4"]),
    "threads": ("threads", []),
    "gevent": ("gevent", []),
    "eventlet": ("eventlet", []),
    "solo": ("solo", []),
}


@pytest.fixture(scope="module", params=POOLS)
def served(request, tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp(request.param), shared_redis.url)
    try:
        project.define(TASKS, throttle_lease=600)  # No permit comes back by running out.
        project.pool, project.options = POOLS[request.param]
        project.wait_listening(project.worker(*project.options, pool=project.pool, concurrency=3))
        yield project
    finally:
        project.close()


def test_retry_after_runs_the_job_again_and_uses_no_retry(served):
    assert served.module.call.delay(1).get(timeout=60) == 0
    first, second = served.records("call")
    assert second.time - first.time >= 0.5


def test_settle_gives_back_what_a_job_did_not_use(served):
    spend = served.module.spend
    for _ in range(3):  # At the estimate of 60, only one of them would pass today.
        spend.delay(15).get(timeout=60)
    spend.delay(15)
    served.wait_held("tokens", 1)


def test_every_ending_frees_the_permit_and_jobs_never_overlap(served):
    proj = served.module
    results = [proj.alone.delay(ending) for ending in ("fail", "ignore", "retry", "return")]
    others = [proj.ordinary.delay(n) for n in range(4)]
    steps = [each.step for each in served.wait_records(10, "alone")]
    assert steps == ["in", "out"] * 5
    results[-1].get(timeout=60)
    assert [each.get(timeout=60) for each in others] == [0, 1, 2, 3]
    wait_for(lambda: served.throttler.status("alone")[0].running == 0, "the last release")


def test_as_many_run_as_the_rule_and_the_pool_allow(served):
    results = [served.module.pair.delay(n) for n in range(3)]
    if served.pool == "solo":  # It takes nothing in while it runs a task.
        served.wait_records(1, "pair")
    else:
        served.wait_records(2, "pair")
        served.wait_held("pair", 1)
        assert served.module.ordinary.delay(7).get(timeout=60) == 7
        assert len(served.records("pair")) == 2
    served.touch("go")
    assert [each.get(timeout=60) for each in results] == [None] * 3


def test_jobs_fill_the_pool_also_when_it_grows(served):
    grows = served.pool in ("prefork", "gevent", "eventlet") and not served.options
    if grows:
        served.app.control.pool_grow(1)
    size = 1 if served.pool == "solo" else 3 + grows
    results = [served.module.wide.delay() for _ in range(size + 1)]
    served.wait_records(size, "wide")
    if served.pool != "solo":
        served.wait_held("wide", 1)  # It takes no permit until it has a slot.
    served.touch("all in")
    assert [each.get(timeout=60) for each in results] == [None] * (size + 1)

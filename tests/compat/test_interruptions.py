"""Tasks that run on while their worker reconnects or shuts down. Celery's versions differ here."""

import pytest

from harness.processes import wait_for
from harness.proxy import Proxy

TASKS = """
    @task
    @throttled(Concurrency(1))
    def job(n):
        record("job", n=n)
        wait_for_file("go")
        if n == "told to wait" and not os.path.exists("told"):
            open("told", "w").close()
            raise RetryAfter(0.1)

    @task
    def ordinary():
        record("ordinary")
        wait_for_file("go")

    @task
    def meet(me, other):
        open(me, "w").close()
        wait_for_file(other)
"""


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_slots_and_permits_come_back_after_a_reconnect(project, shared_redis, pool):
    with Proxy(shared_redis.port) as proxy:
        proj = project.define(
            TASKS,
            broker_read_url=proxy.url,
            throttle_url=shared_redis.url,
            throttle_lease=600,
            worker_enable_prefetch_count_reduction=False,
        )
        worker = project.worker(pool=pool)
        proj.job.delay(0)
        proj.ordinary.delay()
        project.wait_records(2)
        inspect = project.app.control.inspect([worker.name], timeout=60)
        wait_for(lambda: len(inspect.active()[worker.name]) == 2, "the worker to see both start")

        proxy.cut()
        wait_for(lambda: "Connection to broker lost" in worker.output, "the worker to notice")
        proxy.mend()
        wait_for(lambda: worker.output.count("Connected to") >= 2, "the worker to reconnect")
        project.touch("go")

        proj.job.delay(1).get(timeout=60)
        for result in [proj.meet.delay("a", "b"), proj.meet.delay("b", "a")]:
            result.get(timeout=60)
        assert [each.n for each in project.records("job")] == [0, 1]


def test_a_retry_after_during_a_warm_shutdown_keeps_its_job(project):
    proj = project.define(TASKS, throttle_lease=600)
    worker = project.worker()
    proj.job.delay("told to wait")
    project.wait_records(1)
    project.app.control.shutdown()
    wait_for(lambda: project.throttler.queues()[0].workers == 0, "the shutdown to begin")
    project.touch("go")
    worker.popen.wait(60)
    (status,) = project.throttler.status("job")
    assert (status.held, status.running) == (1, 0)

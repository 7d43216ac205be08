"""Celery's `rate_limit` paces a throttled task on each worker, wherever it is set."""

from itertools import pairwise

import pytest

from harness.processes import wait_for

TASKS = """
    @task({options})
    @throttled(Concurrency(5, name="five", key="n", shard={shard}))
    def send(n):
        record("send", n=n)

    @task(rate_limit=0)
    @throttled(Concurrency(1))
    def other():
        return "throttled"

    @task(rate_limit=0)
    def plain():
        return "plain"
"""


def define(project, options="", shard=None, **settings):
    return project.define(TASKS.format(options=options, shard=shard), **settings)


@pytest.mark.parametrize(("pool", "shard"), [("prefork", None), ("threads", "Shard('s', ways=3)")])
def test_starts_are_paced(project, pool, shard):
    proj = define(project, "rate_limit='2/s'", shard)
    for n in range(6):
        proj.send.delay(n)
    project.worker(pool=pool)
    starts = project.wait_records(6)
    assert starts[-1].time - starts[0].time > 2.2
    assert min(later.time - earlier.time for earlier, later in pairwise(starts)) > 0.2


@pytest.mark.parametrize(
    "settings",
    [{"task_annotations": {"send": {"rate_limit": "1/h"}}}, {"task_default_rate_limit": "1/h"}],
    ids=["annotations", "default"],
)
def test_a_waiting_job_takes_no_slot_and_no_permit_and_goes_to_another_worker(project, settings):
    proj = define(project, **settings)
    project.worker(concurrency=1)
    for n in range(20):
        proj.send.delay(n)
    results = [proj.other.delay(), proj.plain.delay()]
    assert [each.get(timeout=60) for each in results] == ["throttled", "plain"]
    project.wait_held("send", 19)
    wait_for(lambda: not project.throttler.status("five")[0].running, "the permit to be free")
    assert len(project.records()) == 1

    project.worker(pool="solo")
    assert len({each.pid for each in project.wait_records(2)}) == 2
    assert project.held("send") == 18


def test_the_remote_command_sets_and_lifts_it(project):
    proj = define(project)
    worker = project.worker(pool="threads")
    project.wait_listening(worker)

    def command(rate):
        options = {"destination": [worker.name], "reply": True, "timeout": 60}
        assert "ok" in project.app.control.rate_limit("send", rate, **options)[0][worker.name]

    command("1/h")
    for n in range(5):
        proj.send.delay(n)
    proj.other.delay().get(timeout=60)
    assert (len(project.wait_records(1)), project.held("send")) == (1, 4)
    command(0)
    project.wait_records(5)


def test_worker_disable_rate_limits_lifts_it(project):
    proj = define(project, "rate_limit='1/h'", worker_disable_rate_limits=True)
    project.worker(pool="solo")
    for n in range(3):
        proj.send.delay(n)
    project.wait_records(3)


def test_a_job_that_goes_back_unstarted_does_not_spend_it(project):
    proj = project.define("""
        received = []

        @signals.task_received.connect(weak=False)
        def make_the_first_permit_stale(**_):
            received.append(1)
            if len(received) == 1:
                Throttler(app).pause("send", duration=3)
                time.sleep(0.3)

        @task(rate_limit="1/h")
        @throttled("100/s")
        def send():
            return len(received)
    """)
    project.worker(pool="threads")
    assert proj.send.delay().get(timeout=60) == 2

"""Workers and pool children that are killed or frozen."""

import os
import signal
import time

import pytest
from billiard.exceptions import WorkerLostError

from harness.processes import wait_for
from tests.faults.helpers import (
    hold,
    numbers,
    wait_acked,
    wait_idle,
    wait_log,
    wait_starts_known,
    wait_workers,
)
from throttle import TooManyDeliveries

BLOCKING = """
def block(label, n):
    record(label, n=n, worker=os.getpgrp())
    wait_for_file("go")
    return n

@task
@throttled(Concurrency(9, name="early"))
def early(n):
    return block("early", n)

@task(acks_late=True, reject_on_worker_lost=True)
@throttled(Concurrency(9, name="late"))
def late(n):
    return block("late", n)
"""


def test_a_killed_workers_acks_late_job_comes_back_and_its_other_started_job_does_not(project):
    proj = project.define(BLOCKING, throttle_lease=3)
    worker = project.worker()
    early = proj.early.delay(0)
    late = proj.late.delay(0)
    wait_starts_known(project, "early", 1)
    wait_starts_known(project, "late", 1)
    project.wait_records(2)
    held = proj.early.delay(1)
    wait_acked(project)

    worker.kill()
    project.touch("go")
    project.worker()
    assert (late.get(timeout=60), held.get(timeout=60)) == (0, 1)
    wait_idle(project)
    assert (numbers(project, "early"), numbers(project, "late")) == ([0, 1], [0, 0])
    assert [(job.task_id, job.reason) for job in project.throttler.failed()] == [(early.id, "lost")]
    assert (project.throttler.replay(), project.throttler.replay(reason="lost")) == (0, 1)
    assert early.get(timeout=60) == 0


def test_a_job_that_was_claimed_but_not_started_comes_back(project):
    proj = project.define(
        BLOCKING
        + """
@signals.task_received.connect(weak=False)
def stall(**_):  # Between the claim and the pool.
    record("claimed")
    wait_for_file("go")
""",
        throttle_lease=3,
    )
    worker = project.worker()
    (result,) = hold(project, proj.early, 1)
    project.throttler.resume("early")
    project.wait_records(1, "claimed")
    worker.kill()
    project.touch("go")
    project.worker()
    assert result.get(timeout=60) == 0
    wait_idle(project)
    assert numbers(project, "early") == [0]


def test_a_killed_child_frees_its_permit_and_only_an_acks_late_job_runs_again(project):
    proj = project.define(BLOCKING, worker_lost_wait=0.1)
    project.worker()
    early, late = proj.early.delay(0), proj.late.delay(0)
    wait_starts_known(project, "early", 1)  # Until then the pool may just send it to another child.
    wait_starts_known(project, "late", 1)
    for start in project.wait_records(2):
        os.kill(start.pid, signal.SIGKILL)
    project.touch("go")
    with pytest.raises(WorkerLostError):
        early.get(timeout=60)
    assert late.get(timeout=60) == 0
    wait_idle(project)
    assert (numbers(project, "early"), numbers(project, "late")) == ([0], [0, 0])


def test_a_job_that_kills_every_worker_ends_and_frees_its_line(project):
    proj = project.define(
        """
        @task(acks_late=True)
        @throttled(Concurrency(1))
        def send(n):
            record("send", n=n)
            if n == 0:
                os.killpg(0, 9)
            return n
        """,
        throttle_lease=2,
        throttle_max_deliveries=1,
    )
    project.workers(3, pool="threads", concurrency=1)
    poison, innocent = hold(project, proj.send, 2)
    project.throttler.resume("send")
    with pytest.raises(TooManyDeliveries, match="throttle_max_deliveries"):
        poison.get(timeout=60)
    assert innocent.get(timeout=60) == 1
    assert numbers(project) == [0, 0, 1]


ONE_AT_A_TIME = """
@task
@throttled(Concurrency(1, name="one"))
def send(n, seconds=0):
    record("send", n=n, worker=os.getpgrp())
    time.sleep(seconds)
    record("end", n=n)
"""


def test_the_permit_of_a_killed_worker_is_freed_after_one_lease(project):
    proj = project.define(ONE_AT_A_TIME, throttle_lease=5)
    workers = {worker.pid: worker for worker in project.workers(2, concurrency=1)}
    proj.send.delay(0, 600)
    (first,) = project.wait_records(1, "send")
    wait_starts_known(project, "one", 1)
    proj.send.delay(1)
    project.wait_held("one", 1)
    wait_acked(project)

    killed_at = time.time()
    workers[first.worker].kill()
    second = project.wait_records(2, "send")[1]
    assert (second.n, second.worker != first.worker) == (1, True)
    assert 2.5 < second.time - killed_at < 20  # The default lease would take 30 s.


def test_an_exception_or_a_time_limit_frees_the_permit_without_waiting_for_the_lease(project):
    proj = project.define(ONE_AT_A_TIME, throttle_lease=600)
    project.worker()
    results = [
        proj.send.delay(0, "not a number"),
        proj.send.apply_async((1, 600), soft_time_limit=0.5),
        proj.send.apply_async((2, 600), time_limit=0.5),
        proj.send.delay(3),
    ]
    for result in results:
        result.get(timeout=60, propagate=False)
    assert [result.state for result in results] == ["FAILURE"] * 3 + ["SUCCESS"]


def test_jobs_that_outlast_the_lease_do_not_overlap(project):
    proj = project.define(ONE_AT_A_TIME, throttle_lease=5)
    project.workers(2, concurrency=1)
    for result in [proj.send.delay(n, 15) for n in range(2)]:
        result.get(timeout=90)
    assert [each.label for each in project.records()] == ["send", "end", "send", "end"]


def test_a_frozen_worker_wakes_to_find_its_leases_gone(project):
    proj = project.define(
        """
        @task
        @throttled(Concurrency(1, name="one"))
        def send(n):
            record("send", n=n)
            wait_for_file(f"go{n}")
            if len(open("records").readlines()) == 2 and n == 0:
                raise RetryAfter(0.1)
            return n
        """,
        throttle_lease=3,
    )
    sleeper = project.worker()
    first = proj.send.delay(0)
    wait_starts_known(project, "one", 1)
    second = proj.send.delay(1)
    wait_acked(project)  # The reply that recorded the start came before this job's.
    other = project.worker()
    sleeper.signal_group(signal.SIGSTOP)
    project.wait_records(2)

    project.touch("go0")
    sleeper.signal_group(signal.SIGCONT)
    wait_log(sleeper, "lost 1 leases")
    # Its RetryAfter is honoured, and its stale release did not free the other worker's permit.
    project.wait_held("one", 1)
    wait_workers(project, 2)
    wait_for(lambda: project.throttler.explain(first.id), "the job to be back in line")
    assert project.throttler.status("one")[0].running == 1
    assert numbers(project) == [0, 1]

    other.popen.terminate()
    project.touch("go1")
    assert (first.get(timeout=60), second.get(timeout=60)) == (0, 1)
    assert numbers(project) == [0, 0, 1]

"""A job is accepted when the store has it, whether or not it must wait."""

import pytest

from harness.processes import wait_for
from tests.faults.helpers import (
    SEND,
    numbers,
    wait_acked,
    wait_idle,
    wait_log,
    wait_numbers,
    wait_workers,
)

TASKS = """
    @signals.task_received.connect(weak=False)
    def stall(**_):  # Between the permit and the pool.
        record("granted")
        wait_for_file("hand over")

    @task
    @throttled(Concurrency(1))
    def send(data, refuse=False):
        record("send", size=len(data))
        is_first = not os.path.exists("end")
        wait_for_file("end")
        if refuse and is_first:
            raise RetryAfter(0.05)
"""


def test_a_job_whose_grant_was_lost_survives_a_store_that_then_fills(project, store, proxy):
    proj = project.define(SEND.format(rate="30/s"), throttle_lease=600)
    worker = project.worker()
    wait_workers(project, 1)

    def grants_a_new_job(request, reply):
        if is_granted := b'"arrivals"' in request and b'"claims":[{' in reply:
            store.client.config_set("maxmemory", 1)
        return is_granted

    proxy.lose_reply(grants_a_new_job)
    proj.send.delay(0)
    wait_log(worker, "maxmemory")
    wait_acked(project)
    wait_numbers(project, 1)
    wait_idle(project)
    assert (numbers(project), proxy.replies_lost) == ([0], 1)


def test_a_job_that_was_granted_at_once_comes_back_from_the_store(project, store):
    proj = project.define(TASKS, throttle_lease=3)
    worker = project.worker()
    wait_workers(project, 1)
    result = proj.send.delay("x")
    project.wait_records(1, "granted")
    wait_acked(project)
    worker.kill()

    project.touch("hand over")
    project.touch("end")
    project.worker()
    result.get(timeout=60)
    wait_idle(project)
    assert len(project.records("send")) == 1


def test_a_message_goes_to_the_store_once_although_its_job_goes_back(project, store):
    size = 2 * 2**20
    proj = project.define(TASKS)
    project.touch("hand over")
    project.worker()
    result = proj.send.apply_async(["x" * size, True], argsrepr="large")
    project.wait_records(1, "send")
    project.touch("end")
    result.get(timeout=60)
    assert [each.size for each in project.records("send")] == [size] * 2
    assert store.client.info("stats")["total_net_input_bytes"] // size == 1


@pytest.mark.parametrize("acks_late", [False, True])
def test_a_job_that_must_run_again_outlives_a_wipe(project, store, acks_late):
    proj = project.define(TASKS, task_acks_late=acks_late)
    project.touch("hand over")
    project.worker()
    result = proj.send.delay("x", True)
    project.wait_records(1, "send")
    store.client.flushall()
    wait_for(project.throttler.queues, "the worker to join again")
    project.touch("end")
    result.get(timeout=30)
    wait_idle(project)
    assert len(project.records("send")) == 2

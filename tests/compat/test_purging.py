"""Celery's own purges take the app's held jobs too."""

import pytest
from celery import Celery

from harness.processes import free_port
from throttle import Throttler, throttled

SOURCE = """
    from kombu import Queue
    app.conf.task_queues = [Queue(name, routing_key=name) for name in ("celery", "mail", "sms")]

    @task
    @throttled(LeakyBucket("1/h"))
    def send():
        record()

    @task
    @throttled(LeakyBucket("1/h", key="user", shard=Shard("far", ways=2)))
    def far(user):
        record()
"""


@pytest.fixture
def held(project):
    """Holds 1, 2 and 4 jobs on the three queues, and 8 of another app. Says what is left."""
    tasks, tool = project.define(SOURCE), project.throttler
    tool.enqueue_many([tasks.send.s(), *(tasks.send.s().set(queue="mail") for _ in range(2))])
    tool.enqueue_many(tasks.far.s(user).set(queue="sms") for user in range(4))
    with Celery("other", set_as_current=False) as other:
        other.conf.update(project.settings)

        @other.task(shared=False)
        @throttled("1/h")
        def theirs(): ...

        Throttler(other).enqueue_many(theirs.s() for _ in range(8))
    return lambda: sum(queue.held for queue in tool.queues())


def run(project, *arguments, code=0):
    process = project.celery(*arguments)
    assert process.popen.wait(60) == code, process.output
    return process.output


def test_the_command_respects_its_queues_and_counts(project, held):
    project.module.send.apply_async(queue="mail")
    said = run(project, "purge", "-f", "-Q", "mail,sms", "-X", "sms")
    assert said == "Purged 3 messages from 1 known task queue, including 2 held jobs.\n"
    assert held() == 13
    assert "Purged 5 messages from 3 known task queues" in run(project, "purge", "-f")
    assert held() == 8
    assert run(project, "purge", "-f") == "No messages purged from 3 queues.\n"


def test_a_worker_purges_the_queues_that_it_consumes(project, held):
    worker = project.worker("--purge", "-Q", "sms")
    assert "Erased 4 messages" in worker.output
    assert (held(), project.records()) == (11, [])


def test_control_purge(project, held):
    [job] = project.throttler.jobs("send", limit=1)
    project.module.send.delay()
    assert (project.app.control.purge(), held()) == (8, 8)
    assert project.app.AsyncResult(job.task_id).state == "REVOKED"


def test_a_store_that_is_down_is_an_error_only_for_an_app_that_throttles(project):
    down = f"redis://127.0.0.1:{free_port()}"
    project.define(SOURCE, throttle_url=down).send.delay()
    said = run(project, "purge", "-f", code=1)
    assert "Purged 1 message from the broker, but held jobs may be left" in said
    project.define("")
    assert project.app.control.purge() == 0
    project.define(SOURCE, throttle_enabled=False)
    assert project.app.control.purge() == 0

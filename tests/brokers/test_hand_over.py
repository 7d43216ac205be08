"""Jobs on their way between RabbitMQ and the store: acks, a lost connection, and `requeue`."""

from datetime import datetime

import pytest

from harness.processes import wait_for
from harness.proxy import Proxy

TASKS = """
    @task(bind=True)
    @throttled(Concurrency(1))
    def send(self, n):
        request = self.request
        record("send", n=n, priority=request.delivery_info["priority"], at=str(request.get("at")))
        return n

    @task(acks_late=True)
    @throttled(Concurrency(1))
    def long():
        record("long")
        wait_for_file("go")
        return "done"

    @task
    def ordinary(n):
        record("ordinary", n=n)
        wait_for_file("go")
"""


def through(proxy):
    return f"amqp://guest:guest@127.0.0.1:{proxy.port}//"


def in_broker(project):
    with project.app.connection_for_write() as broker:
        queue = project.app.conf.task_default_queue
        return broker.default_channel.queue_declare(queue, passive=True).message_count


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_reconnect_loses_and_repeats_nothing(project, rabbitmq, on_rabbitmq, pool):
    with Proxy(rabbitmq.port) as proxy:
        proj = project.define(
            TASKS,
            **on_rabbitmq(),
            broker_read_url=through(proxy),
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
        project.worker(pool=pool)
        project.throttler.pause("send")
        results = [proj.send.delay(n) for n in range(20)]
        project.wait_held("send", 20)
        long = proj.long.delay()
        project.wait_records(1, "long")
        project.app.control.ping(timeout=60, limit=1)  # The acks have been sent by now.

        proxy.cut()
        wait_for(lambda: proxy.turned_away, "the worker to try again")
        results += [proj.send.delay(n) for n in range(20, 40)]
        project.throttler.resume("send")
        proxy.mend()

        assert [each.get(timeout=60) for each in results] == list(range(40))
        project.wait_records(2, "long")  # Celery cancelled it, and counts on a second delivery.
        project.touch("go")
        wait_for(long.successful, "the second delivery's result")
        assert [each.n for each in project.records("send")] == list(range(40))


def test_a_reconnect_does_not_repeat_ordinary_tasks_that_waited_for_a_slot(
    project, rabbitmq, on_rabbitmq
):
    with Proxy(rabbitmq.port) as proxy:
        proj = project.define(TASKS, **on_rabbitmq(), broker_read_url=through(proxy))
        worker = project.worker(pool="threads", concurrency=1)
        results = [proj.ordinary.delay(n) for n in range(3)]
        project.wait_records(1)
        wait_for(lambda: worker.output.count("] received") == 3, "two tasks to wait for the slot")
        project.app.control.ping(timeout=60, limit=1)  # The ack has been sent by now.

        proxy.cut()
        wait_for(lambda: proxy.turned_away, "the worker to try again")
        proxy.mend()
        project.touch("go")

        for result in [*results, proj.ordinary.delay(3)]:
            result.get(timeout=60)
        assert [each.n for each in project.records()] == [0, 1, 2, 3]


def test_held_jobs_leave_the_broker_and_requeue_brings_them_back(project, on_rabbitmq):
    proj = project.define(TASKS, **on_rabbitmq(), task_queue_max_priority=9)
    project.throttler.pause("send")
    worker, at = project.worker(pool="solo"), datetime(2030, 1, 2, 3, 4, 5)
    options = {"headers": {"at": at}, "compression": "zlib", "expires": 600}
    results = [proj.send.apply_async([n], priority=n % 10, **options) for n in range(30)]
    project.wait_held("send", 30)
    project.app.control.shutdown()
    worker.popen.wait(60)
    assert in_broker(project) == 0

    assert project.throttler.requeue() == 30
    assert (in_broker(project), project.held("send")) == (30, 0)

    project.define(TASKS, throttle_enabled=False)
    project.worker(pool="solo")
    assert [each.get(timeout=60) for each in results] == list(range(30))
    starts = project.records("send")
    assert [each.priority for each in starts] == sorted([n % 10 for n in range(30)], reverse=True)
    assert {each.at for each in starts} == {str(at)}

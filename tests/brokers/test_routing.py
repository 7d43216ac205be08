"""A job is held under the queue that it came from, however the broker routed it there."""

from datetime import datetime

import pytest
from celery import uuid
from celery.utils.nodenames import worker_direct

from harness.processes import wait_for
from tests.support.project import Project
from throttle import InvalidJob

TASKS = """
    from kombu import Exchange, Queue, binding
    from kombu.common import Broadcast

    own = app.conf.task_default_queue
    topic, direct = Exchange(f"{own}.topic", "topic"), Exchange(f"{own}.direct", "direct")
    app.conf.task_queues = [
        Queue(own, routing_key=own, max_priority=9),
        Queue(f"{own}.mail", topic, "mail.#"),
        Queue(f"{own}.text", topic, "text.*"),
        Queue(f"{own}.red", direct, "red"),
        Queue(f"{own}.other", [binding(direct, "green"), binding(topic, "other.#")]),
        Broadcast(f"{own}.all"),
    ]

    @task(bind=True)
    @throttled(Concurrency(1))
    def send(self, label):
        info = self.request.delivery_info
        record(label, priority=info["priority"], key=info["routing_key"])
        return repr(self.request.get("extra"))

    @task
    def ordinary():
        return "ran"
"""


@pytest.fixture(scope="module", params=["rabbitmq", "redis"])
def served(request, tmp_path_factory, shared_redis, on_rabbitmq):
    project = Project(tmp_path_factory.mktemp(request.param), shared_redis.url)
    project.broker = request.param
    try:
        settings = on_rabbitmq() if request.param == "rabbitmq" else {}
        project.define(TASKS, worker_direct=True, **settings)
        project.main = project.worker()
        project.own = project.module.own
        yield project
    finally:
        project.close()


def held_by_queue(project):
    return {each.name: each.held for each in project.throttler.queues() if each.held}


@pytest.mark.parametrize(
    ("exchange", "key", "queue"),
    [
        ("topic", "mail.eu.bulk", "mail"),
        ("topic", "text.eu", "text"),
        ("topic", "other.x", "other"),
        ("direct", "red", "red"),
        ("direct", "green", "other"),
    ],
)
def test_exchanges(served, exchange, key, queue):
    label, proj = uuid(), served.module
    served.throttler.pause("send")
    exchange = getattr(proj, exchange)
    result = proj.send.apply_async([label], exchange=exchange, routing_key=key, declare=[exchange])
    served.wait_held("send", 1)
    held = held_by_queue(served)
    served.throttler.resume("send")
    result.get(timeout=60)
    assert held == {f"{served.own}.{queue}": 1}
    assert [each.key for each in served.records(label)] == [key]


def test_a_workers_direct_queue(served):
    queue = worker_direct(served.main.name)
    served.throttler.pause("send")
    result = served.module.send.apply_async(["direct"], queue=queue)
    wait_for(lambda: held_by_queue(served) == {queue.name: 1}, "the job under that queue")
    served.throttler.resume("send")
    result.get(timeout=60)


def test_a_broadcast_queue_refuses_throttled_tasks_only(served):
    proj, queue = served.module, f"{served.own}.all"
    route = {"queue": queue, "declare": [served.app.amqp.queues[queue].exchange]}
    assert proj.ordinary.apply_async(**route).get(timeout=60) == "ran"
    with pytest.raises(InvalidJob, match="broadcast queue"):
        proj.send.apply_async(["broadcast"], **route).get(timeout=60)
    assert not served.records("broadcast")


def test_priority_has_the_brokers_own_sense(served):
    served.throttler.pause("send")
    for priority in (3, 9, 0, 6):
        served.module.send.apply_async(["ranked"], priority=priority)
    served.wait_held("send", 4)
    served.throttler.resume("send")
    order = [each.priority for each in served.wait_records(4, "ranked")]
    assert order == sorted([3, 9, 0, 6], reverse=served.broker == "rabbitmq")


def test_headers_keep_their_types(served):
    extra = {"at": datetime(2030, 1, 2, 3, 4, 5), "list": [1, "é", None, True, 1.5]}
    result = served.module.send.apply_async(["typed"], headers={"extra": extra})
    assert result.get(timeout=60) == repr(extra)

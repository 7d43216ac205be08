"""`enqueue` where results and countdowns go through RabbitMQ."""

import pytest

from throttle import BacklogFull

TASKS = """
    @task
    @throttled(LeakyBucket("10/s", max_waiting=2, name="api"))
    def send(n):
        return n
"""


def test_a_result_comes_back_by_rpc(project, on_rabbitmq):
    proj = project.define(TASKS, **on_rabbitmq(), result_backend="rpc://")
    result = project.throttler.enqueue(proj.send.s(7))
    project.worker(pool="threads")
    assert result.get(timeout=60) == 7


def test_a_countdown_that_the_broker_keeps_has_a_place(project, on_rabbitmq):
    quorum = {"task_default_queue_type": "quorum", "task_default_exchange_type": "topic"}
    proj = project.define(TASKS, **on_rabbitmq(), **quorum, throttle_prefix=project.id)
    project.worker(pool="threads")
    project.throttler.pause("api")
    results = [project.throttler.enqueue(proj.send.s(n).set(countdown=2)) for n in range(2)]
    with pytest.raises(BacklogFull):
        project.throttler.enqueue(proj.send.s(2).set(countdown=2))
    project.wait_held("api", 2)
    project.throttler.resume("api")
    assert [each.get(timeout=60) for each in results] == [0, 1]

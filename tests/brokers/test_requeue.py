"""`requeue` loses nothing, even if a job's queue has been deleted."""

import uuid
from contextlib import suppress

import pytest
from kombu.exceptions import ChannelError

from throttle import InvalidRule

TASKS = """
    @task
    @throttled(LeakyBucket("100/s", name="api"))
    def send(n):
        record("send", n=n)
"""


def drain(app, queue):
    """Return the arguments of a queue's messages."""
    found = []
    with app.connection_for_write() as broker, suppress(ChannelError):
        channel = broker.default_channel
        while message := channel.basic_get(queue, no_ack=False):
            message = channel.message_to_python(message)
            found += message.decode()[0]
            message.ack()
    return sorted(found)


def hold_for_a_deleted_queue(project, settings):
    """Three jobs are for that queue, and one for the app's own. Then the app forgets it."""
    proj, gone = project.define(TASKS, **settings), f"gone-{uuid.uuid4().hex[:10]}"
    with proj.app.connection_for_write() as broker:
        queue = proj.app.amqp.queues[gone](broker.default_channel)
        queue.declare()
        queue.delete()
    project.throttler.enqueue_many(proj.send.s(n).set(queue=gone) for n in range(3))
    project.throttler.enqueue_many([proj.send.s(3)])
    project.define(TASKS)
    return gone


def test_on_rabbitmq_its_jobs_stay_held_and_the_command_fails(project, on_rabbitmq):
    gone = hold_for_a_deleted_queue(project, {**on_rabbitmq(), "throttle_prefix": project.id})
    own = project.app.conf.task_default_queue
    command = project.celery("throttle", "requeue")
    assert command.popen.wait(60) == 1
    assert gone in command.output
    assert (project.held("api"), drain(project.app, own)) == (3, [3])
    with pytest.raises(InvalidRule, match="still held"):
        project.throttler.requeue()
    assert project.throttler.requeue(queue=gone) == 3
    assert drain(project.app, gone) == [0, 1, 2]


@pytest.mark.parametrize("broker", ["redis", "sqs"])
def test_other_brokers_make_the_queue_again(project, request, broker):
    settings = request.getfixturevalue("on_sqs")() if broker == "sqs" else {}
    gone = hold_for_a_deleted_queue(project, settings)
    command = project.celery("throttle", "requeue")
    assert command.popen.wait(60) == 0, command.output
    assert (project.held("api"), drain(project.app, gone)) == (0, [0, 1, 2])


def test_jobs_stay_held_if_sqs_lacks_a_predefined_queue(project, on_sqs, sqs):
    settings = on_sqs()
    own = settings["task_default_queue"]
    queues = {own: {"url": f"{sqs.endpoint}/123456789012/{own}"}}
    settings["broker_transport_options"]["predefined_queues"] = queues
    proj = project.define(TASKS, **settings)
    project.throttler.enqueue_many(proj.send.s(n) for n in range(3))
    assert project.celery("throttle", "requeue").popen.wait(60) == 1
    assert project.held("api") == 3

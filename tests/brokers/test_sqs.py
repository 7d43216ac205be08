"""Real workers on SQS, as moto plays it."""

import boto3
import pytest

from harness.processes import wait_for

TASKS = """
    @task(bind=True)
    @throttled(LeakyBucket("50/s", name="api"))
    def send(self, n, retries=0):
        if self.request.retries < retries:
            raise self.retry(countdown=0)
        record("send", n=n, queue=self.request.delivery_info["routing_key"])
        return n

    @task(acks_late=True)
    @throttled(Concurrency(1))
    def late(n):
        return n

    @task
    def ordinary():
        return "ran"
"""


@pytest.fixture
def in_queue(sqs):
    """A function that counts a queue's messages, with those that are not yet acked."""
    client = boto3.Session().client("sqs", endpoint_url=sqs.endpoint)

    def count(name):
        url = client.get_queue_url(QueueName=name.replace(".", "-").replace("-fifo", ".fifo"))
        found = client.get_queue_attributes(QueueUrl=url["QueueUrl"], AttributeNames=["All"])
        kinds = ("", "NotVisible")
        return sum(int(found["Attributes"][f"ApproximateNumberOfMessages{x}"]) for x in kinds)

    return count


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_jobs_are_held_under_their_queue_acked_and_run_once(project, on_sqs, in_queue, pool):
    proj = project.define(TASKS, **on_sqs())
    own = proj.app.conf.task_default_queue
    other = f"{own}.other"  # SQS has it under another name.
    project.worker("-Q", f"{own},{other}", pool=pool)
    assert proj.send.delay("at once").get(timeout=60) == "at once"
    project.throttler.pause("api")
    results = [proj.send.apply_async([n], queue=own if n < 12 else other) for n in range(15)]
    project.wait_held("api", 15)
    held = {each.name: each.held for each in project.throttler.queues()}
    assert held == {own: 12, other: 3}
    wait_for(lambda: in_queue(own) + in_queue(other) == 0, "the acks")
    assert proj.ordinary.delay().get(timeout=60) == "ran"

    project.throttler.resume("api")
    results += [project.throttler.enqueue(proj.send.s(15, retries=1)), proj.late.delay(16)]
    assert [each.get(timeout=60) for each in results] == list(range(17))
    ran = sorted((each.n, each.queue) for each in project.records()[1:])
    assert ran == [(n, other if 12 <= n < 15 else own) for n in range(16)]
    wait_for(lambda: in_queue(own) + in_queue(other) == 0, "the acks")


def test_a_fifo_queue_does_not_take_requeued_jobs_for_duplicates(project, on_sqs, in_queue):
    proj = project.define(TASKS, **on_sqs(".fifo"))
    own = proj.app.conf.task_default_queue
    worker = project.worker(pool="threads")
    project.throttler.pause("api")
    for n in range(3):
        proj.send.apply_async([n], MessageGroupId="ann", MessageDeduplicationId=f"job-{n}")
    project.wait_held("api", 3)
    wait_for(lambda: in_queue(own) == 0, "the acks")
    assert worker.stop() == 0
    assert (project.throttler.requeue(), in_queue(own)) == (3, 3)

"""What a broker would have dead-lettered or delivered again is among the failed jobs."""

import pytest

from harness.processes import wait_for

TASKS = """
    from celery.exceptions import Reject

    @task(acks_late=True)
    @throttled("100/s")
    def send():
        if not os.path.exists("mended"):
            raise {error}
        record()
"""


@pytest.mark.parametrize(
    ("broker", "error"), [("on_rabbitmq", "Reject(requeue=False)"), ("on_sqs", "ValueError()")]
)
def test_it_is_listed_and_replayed(project, request, broker, error):
    settings = request.getfixturevalue(broker)() | {"task_acks_on_failure_or_timeout": False}
    module = project.define(TASKS.format(error=error), **settings)
    project.worker(pool="threads")
    sent = module.send.delay()
    [job] = wait_for(project.throttler.failed, "a failed job")
    assert (job.task_id, job.reason) == (sent.id, "rejected")
    project.touch("mended")
    assert project.throttler.replay() == 1
    project.wait_records(1)

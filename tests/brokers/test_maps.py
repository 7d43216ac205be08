"""A map that waits is sent again many times, each with a delay that RabbitMQ may have to keep."""

import pytest

QUORUM = {"task_default_queue_type": "quorum", "task_default_exchange_type": "topic"}
TASKS = """
@task
@throttled("2/s")
def double(n):
    record(n=n)
    return 2 * n
"""


@pytest.mark.parametrize("settings", [{}, QUORUM], ids=["classic", "quorum"])
def test_a_map_waits_in_the_broker(project, on_rabbitmq, settings):
    proj = project.define(TASKS, **on_rabbitmq(), **settings)
    worker = project.worker(concurrency=1)
    assert proj.double.map(range(8)).delay().get(timeout=60) == list(range(0, 16, 2))
    assert [each.n for each in project.records()] == list(range(8))
    assert worker.output.count("ignored") >= 3
    assert "cannot be sent again" not in worker.output

"""A job that its worker cannot place, and so cannot tell the partition of."""

import pytest

from harness.processes import wait_for
from throttle import BacklogFull, InvalidJob
from throttle.client.enqueue.outlet import Outlet

TASKS = """
    def user_of(user):
        if os.path.exists("is a worker"):
            raise KeyError(user)
        return user

    @task
    @throttled(LeakyBucket("1/s", key=user_of, max_waiting=1, shard=Shard("s", ways=4)))
    def send(user):
        pass
"""


def test_it_frees_its_producers_place_and_is_counted_once(project, monkeypatch):
    proj = project.define(TASKS)
    project.touch("is a worker")  # Only workers run in the project's folder.
    worker = project.worker()
    wait_for(project.throttler.queues, "the worker to join")
    users = range(6)
    monkeypatch.setattr(Outlet, "queue_of", lambda *_: None)  # Only the broker knows the route.
    for user in users:
        with pytest.raises(InvalidJob):
            project.throttler.enqueue(proj.send.s(user)).get(timeout=60)
    wait_for(lambda: project.throttler.status("send")[0].totals.get("invalid") == 6, "the count")
    assert worker.stop() == 0

    for user in users:
        project.throttler.enqueue(proj.send.s(user))
    with pytest.raises(BacklogFull):
        project.throttler.enqueue(proj.send.s(0))

"""Real deploys that add a shard, change its ways, give it a server, and roll back."""

import pytest

from harness.processes import wait_for
from tests.faults.helpers import wait_idle
from throttle import RateLimited

SOURCE = """
quota = FixedWindow("1000/day", key="user", name="quota", shard={shard})

@task(ignore_result=True)
@throttled(quota, Concurrency(1, key="user", name="one", shard={shard}))
def send(user, n):
    record(user, n=n)
"""
USERS = ["ann", "bob", "cy"]


def wait_home(project, shard, ways):
    def is_there():
        return {(x.shard, x.ways, x.moving) for x in project.throttler.status()} == {
            (shard, ways, False)
        }

    wait_for(is_there, f"the rules to be in {shard}")


def test_jobs_spending_and_controls_follow_each_deploy(project, own_redis):
    proj = project.define(SOURCE.format(shard=None))
    workers = [project.worker()]
    project.throttler.override("quota", "30/day")
    project.throttler.pause("send", key="cy")
    project.throttler.enqueue_many(proj.send.s(user, n) for n in range(150) for user in USERS)
    project.wait_records(60)
    for shard, name, ways in [("Shard('a')", "a", 1), ("Shard('b', ways=5)", "b", 5)]:
        proj = project.define(SOURCE.format(shard=shard), throttle_shards={"b": own_redis.url})
        check = project.celery("throttle", "check")
        assert check.popen.wait(60) == 0, check.output
        assert "That would pause quota while it moves" in check.output
        workers.append(project.worker())
        wait_home(project, name, ways)
        assert (project.held("send"), len(project.records())) == (390, 60)
        with (
            pytest.raises(RateLimited),
            project.throttler.acquire(proj.quota, arguments={"user": "ann"}),
        ):
            pass
    assert own_redis.client.keys("*:jobs")

    for worker in workers[:0:-1]:  # The first worker has no setting for the second shard.
        assert worker.stop() == 0
    wait_home(project, None, 1)
    assert (project.held("send"), len(project.records())) == (390, 60)
    project.throttler.clear_override("quota", keys=True)
    assert project.throttler.resume("send", keys=True) == 1
    project.wait_records(450)
    wait_idle(project)
    for user in USERS:
        assert [each.n for each in project.records(user)] == list(range(150))
    assert project.throttler.status("quota")[0].totals["arrived"] == 451 + 1


def test_jobs_run_when_the_decorator_of_a_sharded_task_is_removed(project):
    proj = project.define(SOURCE.format(shard="Shard('a', ways=2)"))
    worker = project.worker()
    project.throttler.pause("quota")
    project.throttler.enqueue_many(proj.send.s(user, 0) for user in USERS)
    assert worker.stop() == 0
    project.define("@task\ndef send(user, n):\n    record(user, n=n)")
    project.worker()
    assert sorted(each.label for each in project.wait_records(3)) == USERS

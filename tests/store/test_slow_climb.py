"""`adapt` at a rate so low that a round has only two or three jobs."""

import pytest

from tests.support.world import World
from throttle import LeakyBucket


@pytest.mark.parametrize(("failing", "limit"), [({3}, "3.38/10s"), ({3, 5}, "2.25/10s")])
def test_one_job_that_fails_for_another_reason_spoils_no_round(shared_redis, failing, limit):
    world = World(shared_redis.url)
    world.finish = lambda job: World.finish(
        world, job, "retried" if world.started.index(job) in failing else "succeeded"
    )
    world.task("send", LeakyBucket("15/10s", adapt=True, margin=0, name="api"))
    world.send("send", 6, duration=0.25)
    world.run(60)
    assert world.status("api").limit == limit

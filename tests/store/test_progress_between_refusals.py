"""A job that gets further between its refusals shows that the downstream is not failing."""

from math import inf

import pytest

from throttle import LeakyBucket
from throttle.store.poll import Pause
from throttle.store.spends import Lease, save_checkpoint


@pytest.mark.parametrize(("advances", "reason"), [(True, None), (False, "failing")])
def test_a_new_checkpoint_ends_a_run_of_refusals(world, advances, reason):
    world.task("sync", LeakyBucket("5/s", key="user", name="api"))
    job = world.send("sync", user="ann", duration=inf)
    for page in range(5):
        assert len(job.starts) == page + 1
        if advances:
            save_checkpoint(world.store, Lease(job.worker.session.id, job.token), str(page))
        world.finish(job, "deferred", Pause(1))
        status = world.status("api")
        world.run(2)
    assert (status.held, status.drain_reason) == (1, reason)
    world.finish(job)
    assert world.faults() == []

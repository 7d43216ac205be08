"""A release kept a large message in its job's record, and that job's grant beside its lease."""

from harness import release
from tests.support.world import Worker
from tests.upgrade import scenario
from tests.upgrade.test_migration import open_copy
from throttle.store.poll import Release

PADDING = b" " * 2**17


def test_large_jobs_come_through_whole(shared_redis):
    with release.interpreter(release.LAST) as process:
        stored = process.submit(scenario.record_large_jobs, shared_redis.url, PADDING).result()
    world = open_copy(shared_redis.url, stored)
    world.workers.clear()
    world.task("send", scenario.three_permits())
    claimed = []
    world.on_claim = lambda _, claim: claimed.append(claim)
    worker = world.add(Worker())
    world.run(2 * scenario.LEASE)
    assert [claim.message for claim in claimed] == [b"0j0" + PADDING]
    assert (world.status("db").held, world.faults()) == (1, [])
    families = [key.partition(":")[0] for key in world.stored_keys()]
    assert (families.count("message"), families.count("leases")) == (2, 1)
    world.release(worker, Release(claimed[0].token, "succeeded"))
    world.poll(worker)
    assert [claim.message for claim in claimed[1:]] == [b"0j1" + PADDING]

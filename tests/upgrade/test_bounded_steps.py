"""A step of a migration does a bounded amount of work, however many large keys it comes upon."""

from harness import release
from tests.store.conftest import fresh_redis  # noqa: F401
from tests.store.test_bounds import calls
from tests.upgrade import scenario
from tests.upgrade.test_migration import open_copy
from throttle.store.admin import migration

WORKERS, EACH = 20, 30


def test_many_workers_leases_are_converted_in_small_steps(fresh_redis):  # noqa: F811
    with release.interpreter(release.LAST) as process:
        stored = process.submit(scenario.record_busy_workers, fresh_redis.url, WORKERS, EACH)
        world = open_copy(fresh_redis.url, stored.result())
    writes, is_done = [], False
    while not is_done:
        before = calls(fresh_redis, "hset")
        is_done = migration._ask(world.store, advance=True).is_current
        writes.append(calls(fresh_redis, "hset") - before)
    assert max(writes) < 400 < sum(writes)
    assert world.faults() == []

"""A glob as the target of `failed`, `replay` and `forget`."""

import pytest

from tests.store.test_failed_jobs import DAY, ids, reject
from tests.support.world import Worker, make_plan
from throttle import LeakyBucket, UnknownRule


@pytest.fixture
def world(make_world):
    world = make_world(Worker())
    hosts = LeakyBucket("1000/s", key="host", name="hosts")
    world.task("crm.pull", hosts, LeakyBucket("1000/s", key="user", name="users"))
    world.task("crm.push", "1000/s")
    world.task("shop.send", hosts)
    return world


def test_a_glob_stands_for_the_tasks_and_rules_that_it_matches(world):
    pull, push, send = (
        reject(world, task, host="a", user="b")[0] for task in ("crm.pull", "crm.push", "shop.send")
    )
    failed = world.throttler.failed
    assert ids(failed("crm.*")) == ids([push, pull])
    assert ids(failed("host?")) == ids([send, pull])
    assert ids(failed("*")) == ids([send, push, pull])
    with pytest.raises(UnknownRule, match="matches no rule"):
        world.throttler.forget("erp.*")

    assert world.control("replay", "crm.*") == 2
    assert set(ids(world.run(5))) == {pull.id, push.id}
    assert world.throttler.changes()[0].target == "crm.*"
    assert world.throttler.forget("shop.*") == 1


def test_a_key_is_one_of_the_rules_that_it_matches(world):
    of_host = reject(world, "crm.pull", host="a", user="b")
    of_user = reject(world, "crm.pull", host="b", user="a")
    assert ids(world.throttler.failed("crm.*", key="a")) == ids(of_user + of_host)
    assert world.throttler.forget("host*", key="a") == 1
    assert ids(world.throttler.failed()) == ids(of_user)


def test_it_matches_a_task_that_the_code_has_lost(world):
    reject(world, "crm.push")
    world.declare(world.worker, world._manifest(Worker(plans={"x": make_plan("x", "1/s")})))
    world.run(2 * DAY)
    world.poll(world.worker)
    assert world.throttler.forget("crm.*") == 1


def test_hidden_keys_stay_hidden(world):
    world.task("crm.sync", LeakyBucket("99/s", key="user", name="secrets", show_keys=False))
    job = reject(world, "crm.sync", user="s3cret")
    digest = world.throttler.failed("crm.*", key="s3cret")[0].keys["secrets"]
    assert ids(world.throttler.failed("crm.*", key=digest)) == ids(job)
    assert world.control("replay", "crm.*", key="s3cret") == 1
    assert "s3cret" not in digest + repr(world.throttler.changes())

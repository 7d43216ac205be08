"""What the page of failed jobs repeats of a filter that was typed."""

from tests.store.test_failed_jobs import reject
from tests.support.world import World
from throttle import LeakyBucket
from throttle.client.operator import Operator
from throttle.flower.failed import Typed


def test_a_hidden_key_under_a_glob_is_shown_as_its_digest(shared_redis):
    world = World(shared_redis.url)
    world.task("crm.sync", LeakyBucket("99/s", key="user", name="secrets", show_keys=False))
    reject(world, "crm.sync", user="s3cret")
    digest = world.throttler.failed("crm.*", key="s3cret")[0].keys["secrets"]
    connection = world.throttler._connection
    shown = Typed(target="crm.*", key="s3cret").as_shown(Operator(connection.app, connection))
    assert shown.key == digest != "s3cret"

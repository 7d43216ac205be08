import pytest

from harness.redis_server import RedisServer
from tests.support.world import World


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    """One for each file."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def make_world(shared_redis):
    shared_redis.client.flushall()  # A check of the invariants scans all keys, also others'.
    return lambda *workers, **options: World(shared_redis.url, *workers, **options)


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def fresh_redis(tmp_path):
    """A server with no other test's keys."""
    with RedisServer(tmp_path) as server:
        yield server

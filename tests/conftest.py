import pytest

from harness.redis_server import RedisServer
from tests.support.project import Project
from throttle.rules import names


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def own_redis(tmp_path):
    """A server that the test may break. It syncs every write."""
    with RedisServer(
        tmp_path / "redis", "--appendonly", "yes", "--appendfsync", "always"
    ) as server:
        yield server


@pytest.fixture
def project(tmp_path, shared_redis):
    made = Project(tmp_path, shared_redis.url)
    yield made
    made.close()


@pytest.fixture(autouse=True)
def fresh_rule_names():
    """Rule names are checked for each process, and tests reuse them."""
    names._named.clear()

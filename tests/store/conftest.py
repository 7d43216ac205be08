import pytest

from tests.support.world import World


@pytest.fixture
def make_world(shared_redis):
    return lambda *workers, **options: World(shared_redis.url, *workers, **options)


@pytest.fixture
def world(make_world):
    return make_world()

import pytest

from harness.proxy import Proxy


@pytest.fixture
def store(project, own_redis):
    """A store apart from the project's broker, which the test may break."""
    project.settings["throttle_url"] = own_redis.url
    return own_redis


@pytest.fixture
def proxy(project, store):
    """The project's way to its store."""
    with Proxy(store.port) as made:
        project.settings["throttle_url"] = made.url
        yield made

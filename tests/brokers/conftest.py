import uuid

import pytest

from harness.rabbitmq import RabbitMQ


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as node:
        yield node


@pytest.fixture(scope="session")
def on_rabbitmq(rabbitmq, shared_redis):
    """A function that returns settings for a project, with names that no other project has."""

    def settings():
        name = uuid.uuid4().hex[:10]
        return {
            "broker_url": rabbitmq.url,
            "throttle_url": shared_redis.url,
            "task_default_queue": f"default-{name}",
            "control_exchange": f"control-{name}",
            "event_exchange": f"events-{name}",
        }

    return settings

import uuid

import pytest

from harness.rabbitmq import RabbitMQ
from harness.sqs import SQS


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


@pytest.fixture(scope="session")
def sqs(tmp_path_factory):
    with SQS(tmp_path_factory.mktemp("sqs")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def on_sqs(sqs, shared_redis):
    """As `on_rabbitmq`. SQS has no remote control."""

    def settings(suffix=""):
        return {
            "broker_url": sqs.url,
            "broker_transport_options": {
                "is_secure": False,
                "region": "us-east-1",
                "wait_time_seconds": 1,
                "polling_interval": 0.1,
            },
            "throttle_url": shared_redis.url,
            "throttle_prefix": uuid.uuid4().hex[:10],
            "task_default_queue": f"default-{uuid.uuid4().hex[:10]}{suffix}",
            "worker_enable_remote_control": False,
        }

    return settings

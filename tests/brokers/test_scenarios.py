"""The scenarios in which the broker plays a part, plain and throttled, on RabbitMQ."""

import pytest

from tests.compat import scenarios
from tests.compat.sides import both_sides, compare

EVERYWHERE = [
    scenarios.success_and_failure,
    scenarios.chain_group_and_chord,
    scenarios.retry_and_autoretry,
    scenarios.ignore_and_reject,
    scenarios.countdown,
]
ON_CLASSIC = [
    scenarios.a_lost_child,
    scenarios.compression,
    scenarios.message_protocol_1,
    scenarios.queues_added_and_cancelled,
    scenarios.revoke_before_it_is_sent,
    scenarios.serializers,
]
# Celery keeps a countdown in the broker there, behind exchanges of its own.
QUORUM = {"task_default_queue_type": "quorum", "task_default_exchange_type": "topic"}


def on_queues(name, pool, played, **more):
    class Queues:
        @pytest.fixture(scope="class")
        @classmethod
        def sides(cls, tmp_path_factory, shared_redis, on_rabbitmq):
            folder = tmp_path_factory.mktemp(name)
            with both_sides(
                folder, shared_redis.url, pool, settings=lambda: {**on_rabbitmq(), **more}
            ) as made:
                yield made

        @pytest.mark.parametrize("scenario", played)
        def test_same_as_plain(self, sides, scenario):
            compare(sides, scenario)

    return Queues


TestClassic = on_queues("classic", "prefork", EVERYWHERE + ON_CLASSIC)
TestGevent = on_queues("gevent", "gevent", EVERYWHERE)
TestQuorum = on_queues("quorum", "prefork", EVERYWHERE, **QUORUM)

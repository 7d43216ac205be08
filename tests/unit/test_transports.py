"""What the transports that have no local server put in a message, going by kombu's source."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from celery import Celery
from kombu import Message
from kombu.transport import memory

from throttle.client.republishing import republisher
from throttle.jobs.messages import pack, unpack
from throttle.store.wire.jobs import Job

ROUTE = {"exchange": "", "routing_key": "mail"}
RECEIPTS = {
    "azure": {"azure_message": object(), "azure_queue_name": "mail"},
    "sqs": {"sqs_message": {"Body": "x" * 999, "ReceiptHandle": "h"}, "sqs_queue": "a URL"},
    "pubsub": {"gcpubsub_message": {"ack_id": "a", "message_id": "1", "queue": "mail"}},
    "pgmq": {"pgmq_queue": "mail", "pgmq_msg_id": 1, "pgmq_message": {"read_ct": 1}},
}


def delivered(receipt):
    info = {**ROUTE, **receipt}
    own = {"delivery_info": info, "delivery_tag": object(), "body_encoding": "base64"}
    return Message(
        b"[[], {}, {}]",
        headers={"id": "1"},
        properties={"reply_to": "me", "MessageGroupId": "ann", **own},
        delivery_info=info,
        content_type="application/json",
        content_encoding="utf-8",
    )


@pytest.mark.parametrize("transport", RECEIPTS)
def test_a_receipt_is_not_stored_and_is_still_there_for_the_ack(transport):
    message = delivered(RECEIPTS[transport])
    stored = unpack(pack(message))
    assert stored.delivery_info == ROUTE
    assert stored.properties == {"reply_to": "me", "MessageGroupId": "ann"}
    assert message.delivery_info == ROUTE | RECEIPTS[transport]


def test_requeue_hears_of_a_message_that_pubsub_fails_to_send(monkeypatch):
    failed = Future()
    failed.set_exception(LookupError("no such topic"))
    publisher = SimpleNamespace(publish=lambda: failed)
    monkeypatch.setattr(memory.Transport, "driver_type", "gcpubsub")
    monkeypatch.setattr(memory.Channel, "publisher", publisher, raising=False)
    monkeypatch.setattr(memory.Channel, "_put", lambda self, *_, **__: self.publisher.publish())
    app = Celery(broker="memory://", set_as_current=False)
    with republisher(app, "mail") as republish, pytest.raises(LookupError):
        republish(Job("send", "1", "mail", pack(delivered({}))))

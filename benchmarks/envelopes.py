"""Celery's own messages, made quickly: one is really sent, and the rest are copies of it."""

from __future__ import annotations

import json
import uuid
from base64 import b64decode, b64encode
from typing import Any

from kombu import Message

from harness.redis_server import RedisServer

QUEUE = "celery"


def user(number: int) -> str:
    return f"user{number}@example.com"


class Envelopes:
    """Each copy has ids and arguments of its own."""

    def __init__(self, app: Any, server: RedisServer) -> None:
        app.send_task("job", (user(0), 0), queue="sample")
        sent: Any = server.client.rpop("sample")
        self._sample = json.loads(sent)
        self._sample["properties"]["delivery_info"]["routing_key"] = QUEUE
        self._embed = json.loads(b64decode(self._sample["body"]))[2]

    def _copy(self, task: str, args: tuple[Any, ...]) -> tuple[bytes, Any, Any]:
        task_id = str(uuid.uuid4())
        own = {"task": task, "id": task_id, "root_id": task_id, "argsrepr": repr(args)}
        return (
            json.dumps([args, {}, self._embed]).encode(),
            self._sample["headers"] | own,
            self._sample["properties"] | {"correlation_id": task_id},
        )

    def for_broker(self, task: str, args: tuple[Any, ...]) -> str:
        """Return the message as it lies in the broker's list."""
        body, headers, properties = self._copy(task, args)
        properties["delivery_tag"] = str(uuid.uuid4())
        own = {"body": b64encode(body).decode(), "headers": headers, "properties": properties}
        return json.dumps(self._sample | own)

    def as_delivered(self, task: str, args: tuple[Any, ...]) -> Message:
        """Return the message as a worker's intake gets it."""
        body, headers, properties = self._copy(task, args)
        return Message(
            body,
            headers=headers,
            properties=properties,
            delivery_info=properties["delivery_info"],
            content_type=self._sample["content-type"],
            content_encoding=self._sample["content-encoding"],
        )


def push(server: RedisServer, messages: list[str]) -> None:
    for first in range(0, len(messages), 5000):
        server.client.lpush(QUEUE, *messages[first : first + 5000])

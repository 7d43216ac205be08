"""What a worker tells the store about failed jobs. See lua/queue/failed.lua."""

from __future__ import annotations

from typing import Any, NamedTuple

from throttle.store.connection.script import compact, micros
from throttle.store.wire.placement import Placement, canonical, digest
from throttle.store.wire.tokens import to_token


class Keeping(NamedTuple):
    """Which failed jobs are kept, and their caps."""

    which: str = "given-up"  # Or "all", or "none".
    ttl: float = 14 * 86400
    most: int = 100_000
    most_bytes: int = 128 * 2**20

    def keeps(self, reason: str) -> bool:
        return self.which == "all" or (self.which != "none" and reason != "failed")

    def encode(self) -> dict[str, Any]:
        is_off = self.which == "none" or None
        return compact(
            is_off=is_off, ttl=micros(self.ttl), most=self.most, most_bytes=self.most_bytes
        )


class Failure(NamedTuple):
    """Why a worker has given a job up: it is invalid, lost or rejected, or its body has failed."""

    reason: str
    error: str  # See causes.py.


def no_placement(queue: str, task: str, priority: int, partition: str) -> Placement:
    """Stands in for that of a job whose selectors have failed. No job is held under it."""
    lane = {"queue": to_token(queue), "task": to_token(task), "priority": priority, "rules": []}
    text = canonical(lane | dict.fromkeys(("keyed", "bounded", "fair"), False) | {"plan": "none"})
    return Placement(digest(text), text, "|", [], partition=partition)

"""The calls of a job that makes many: its checkpoint, and the permits for its first `spend`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from throttle.store.connection.script import Store
from throttle.store.wire.tokens import to_token


class Lease(NamedTuple):
    owner: str
    token: str


def save_checkpoint(store: Store, lease: Lease, text: str) -> None:
    store.call("checkpoint", {**lease._asdict(), "checkpoint": text})


def share_of(store: Store, grant: Lease | bytes, rules: Iterable[str]) -> bytes | None:
    """Return these rules' part of a job's or a caller's grant, or None if its lease was lost."""
    fields = {"rules": [to_token(name) for name in rules]}
    if isinstance(grant, bytes):
        blobs = store.call("share", {**fields, "grant": 1}, [grant])[1]
    else:
        blobs = store.call("share", {**fields, **grant._asdict()})[1]
    return blobs[1] if blobs[1:] else None

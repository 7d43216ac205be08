"""`checkpoint`: where a job has got to, which comes back with it.

It is JSON text, which reaches a job as a header of its message. The store puts it there when the
job goes back (see lua/workers/checkpoints.lua), and `pass_on` does so for a Celery retry.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from celery._state import get_current_task

from throttle.errors import InvalidJob, InvalidRule
from throttle.rules.declarations import declaration_of

HEADER = "throttle_checkpoint"
MARK = b"c"  # A stored message that begins so has a line with its checkpoint in front.
LARGEST = 16 * 1024


class JobCheckpoint:
    """A job's checkpoint in one delivery. `send` passes each new one on to the store."""

    def __init__(self, request: Any, send: Callable[[str], None]) -> None:
        self.request = request
        self.text: str | None = (request.headers or {}).get(HEADER)
        self.is_new = False  # Whether it has changed in this delivery.
        self._send = send

    def save(self, text: str) -> None:
        if text != self.text:
            self._send(text)
            self.text, self.is_new = text, True

    def pass_on(self, headers: dict[str, Any], is_retry: bool) -> None:
        """The job sends a task. Its retry gets the checkpoint, and no other task may."""
        if self.text and is_retry:
            headers[HEADER] = self.text
        else:
            headers.pop(HEADER, None)


class Resumable(Protocol):
    @property
    def checkpoint(self) -> JobCheckpoint | None:
        """None before the job's task is called, and once it has ended."""


resumable: ContextVar[Resumable | None] = ContextVar("throttle_resumable", default=None)


class Checkpoint:
    """Where the running job has got to: any JSON value of up to 16 KiB.

    It comes back after a deferral, a Celery retry, a replay and a crash.
    """

    def get(self, default: Any = None) -> Any:
        """Return what was last saved, or `default` if nothing was or there is no job."""
        own = _own()
        return default if not own or own.text is None else json.loads(own.text)

    def save(self, value: Any) -> None:
        """Say that the job may be stopped from here on, and go on from `value`."""
        text, task = _encode(value), get_current_task()
        if task and (declaration := declaration_of(task)) and declaration.decorated.batch:
            raise InvalidRule(
                f"{task.name} has a Batch, whose jobs may come back in other batches, so it cannot "
                "save a checkpoint. Make the batches small enough to repeat."
            )
        if own := _own():
            own.save(text)


checkpoint = Checkpoint()


def _own() -> JobCheckpoint | None:
    """A task that the job calls directly is no job, and must not take its caller's checkpoint."""
    job = resumable.get()
    own, task = job.checkpoint if job else None, get_current_task()
    return own if own and not (task and task.request.id != own.request.id) else None


def _encode(value: Any) -> str:
    try:
        text = json.dumps(value, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidJob(
            f"A checkpoint must be a JSON value ({error}). Save text, numbers, lists and dicts."
        ) from None
    if (size := len(text.encode(errors="surrogatepass"))) > LARGEST:
        raise InvalidJob(
            f"This checkpoint has {size:,} bytes, and may have {LARGEST:,}. Save a cursor or a "
            "reference, and keep the data elsewhere."
        )
    return text if text.isascii() else json.dumps(value, separators=(",", ":"))


def split(packed: bytes) -> tuple[str, bytes]:
    """Return the checkpoint of a stored message that has the MARK, and the rest."""
    line, _, rest = packed.partition(b"\n")
    return line[1:].decode(), rest


def join(text: str, packed: bytes) -> bytes:
    return b"".join([MARK, text.encode(), b"\n", packed])

"""Fails a chord that can no longer end, on a result backend where a task polls for its header.

Once a finished part has expired, Celery's `chord_unlock` would poll for ever. So it remembers one
part that it has seen finished, and now and then looks whether that is still there.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

from celery import signature, states
from celery.exceptions import ChordError
from celery.result import result_from_tuple
from celery.utils.time import maybe_timedelta

from throttle.jobs.chords import parts_of

logger = logging.getLogger("throttle")
WITNESS = "throttle_witness"  # A keyword argument, which Celery's own body accepts and ignores.
LONGEST_BETWEEN_LOOKS = 60.0


def unlock_or_fail(
    task: Any, unlock: Callable[..., Any], group_id: str, callback: Any, *args: Any, **kwargs: Any
) -> Any:
    app, life = task.app, maybe_timedelta(task.app.conf.result_expires)
    looked_at, witness = kwargs.get(WITNESS) or (0, None)
    if life and time.time() > looked_at + min(life.total_seconds() / 4, LONGEST_BETWEEN_LOOKS):
        try:
            has_expired = bool(witness) and app.AsyncResult(witness).state == states.PENDING
            witness = witness or _finished_part(app, kwargs["result"])
        except Exception:  # Celery's own look fails too, and it knows what to do then.
            return unlock(group_id, callback, *args, **kwargs)
        if witness and has_expired:
            return _fail(app, group_id, callback, witness)
        task.request.kwargs[WITNESS] = time.time(), witness  # Its retry is sent with these.
    return unlock(group_id, callback, *args, **kwargs)


def _finished_part(app: Any, header: list[Any]) -> str | None:
    parts = (part for each in header for part in parts_of(result_from_tuple(each, app)))
    return next((part.id for part in parts if part.ready()), None)


def _fail(app: Any, group_id: str, callback: Any, task_id: str) -> None:
    try:
        raise ChordError(
            f"The result of {task_id} expired while the rest of its chord's header waited. "
            "Raise result_expires, or keep results in Redis."
        )
    except ChordError as error:
        logger.error("Chord %s cannot end: %s", group_id, error)
        app.backend.chord_error_from_stack(signature(callback, app=app), error)

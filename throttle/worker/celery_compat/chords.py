"""How Celery's result backends for Redis and Memcached keep a chord."""

from __future__ import annotations

import logging
from functools import cache
from typing import Any

from celery import signature
from celery.backends.cache import CacheBackend
from celery.exceptions import ChordError

logger = logging.getLogger("throttle")


def chord_keys(backend: Any, group_id: str) -> list[bytes]:
    """Return the keys of the parts' results, of the size and its correction, and of their ids."""
    return [backend.get_key_for_group(group_id, suffix) for suffix in (".j", ".s", ".t", ".d")]


@cache
def fail_chords_without_counter() -> None:
    """On Memcached, Celery fails a chord whose header has expired, but not if only its counter has.

    The part that ends then raises an error that depends on the client, and the chord would hang.
    """
    theirs = CacheBackend.on_chord_part_return

    def on_chord_part_return(backend: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return theirs(backend, request, *args, **kwargs)
        except Exception:
            if not _has_lost_counter(backend, request.group):
                raise
        return _fail(backend, request)

    CacheBackend.on_chord_part_return = on_chord_part_return


def _has_lost_counter(backend: Any, group_id: str) -> bool:
    """A chord that has ended has no header either."""
    has_header = backend.get(backend.get_key_for_group(group_id)) is not None
    return has_header and backend.get(backend.get_key_for_chord(group_id)) is None


def _fail(backend: Any, request: Any) -> Any:
    try:
        raise ChordError(
            "The count of this chord's finished parts expired while the rest of its header waited. "
            "Raise result_chord_expires, or keep results in Redis."
        )
    except ChordError as error:
        logger.error("Chord %s cannot end: %s", request.group, error)
        return backend.chord_error_from_stack(signature(request.chord, app=backend.app), error)

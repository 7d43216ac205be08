"""Where Celery's Redis result backend keeps a chord."""

from __future__ import annotations

from typing import Any


def chord_keys(backend: Any, group_id: str) -> list[bytes]:
    """Return the keys of the parts' results, of the size and its correction, and of their ids."""
    return [backend.get_key_for_group(group_id, suffix) for suffix in (".j", ".s", ".t", ".d")]

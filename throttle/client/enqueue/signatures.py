"""The signatures that a producer is given."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from celery.canvas import Signature

from throttle.errors import InvalidJob


def require_several(signatures: object) -> None:
    if isinstance(signatures, Mapping | str) or not isinstance(signatures, Iterable):
        raise InvalidJob(
            "enqueue_many takes several signatures, such as (send.s(to) for to in people), "
            f"not {_kind(signatures)}."
        )


def task_of(app: Any, signature: Any, verb: str) -> Any:
    if not isinstance(signature, Signature) or signature.get("subtask_type"):
        raise InvalidJob(
            f"{verb} takes one task's signature, such as send.s(to), not {_kind(signature)}. "
            "Send a chain, group or chord with apply_async."
        )
    name = signature["task"]
    if (task := app.tasks.get(name)) is None:
        raise InvalidJob(f"{verb} needs the rules of {name}, so import its module first.")
    return task


def _kind(value: object) -> str:
    """A signature's text has its arguments, which may be secret."""
    return f"a {type(value).__name__.lstrip('_')}"


def apply_async(signature: Any) -> Any:
    """Send a job as `delay` would. A task's own `apply_async` need not return its result."""
    task_id = signature.options.get("task_id") or str(uuid.uuid4())
    result = signature.apply_async(task_id=task_id)
    return signature.AsyncResult(task_id) if result is None else result

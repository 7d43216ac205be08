"""The event that shows a held job in Flower and other monitors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import Any

from celery.utils.saferepr import saferepr


def send_held(eventer: Any, task: Any, fields: Mapping[str, Any]) -> None:
    """Send `task-received` with an `eta`, so that Flower does not count the job as prefetched.

    An event type of our own would stick as the task's state.
    """
    if not (
        eventer and eventer.enabled and task.send_events and "task" in (eventer.groups or ["task"])
    ):
        return
    eventer.send(
        "task-received",
        uuid=fields["id"],
        name=fields.get("shadow") or task.name,
        args=fields.get("argsrepr") or saferepr(fields.get("args", ())),
        kwargs=fields.get("kwargsrepr") or saferepr(fields.get("kwargs", {})),
        root_id=fields.get("root_id"),
        parent_id=fields.get("parent_id"),
        retries=fields.get("retries", 0),
        eta=fields.get("eta") or datetime.now(timezone.utc).isoformat(),
        expires=fields.get("expires"),
    )


@contextmanager
def received_with_eta(eventer: Any) -> Iterator[None]:
    """Make a strategy that is built in this block send `task-received` with an `eta` too.

    Flower would count a fed job as prefetched until it starts, and a stale claim never does.
    """
    if not eventer:
        yield
        return
    send = eventer.send
    eventer.send = lambda kind, **fields: send(
        kind, **fields | {"eta": datetime.now(timezone.utc).isoformat()}
    )
    try:
        yield
    finally:
        del eventer.send  # The strategy has kept it. All else uses the class's own.

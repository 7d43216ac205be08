"""From a Celery message to the job that the store is offered."""

from __future__ import annotations

from typing import Any

from throttle.jobs.chords import chord_tags
from throttle.jobs.messages import (
    PLACE_HEADER,
    REPLAYED,
    Call,
    pack,
    rank_priority,
    read_time,
    stamp_tags,
)
from throttle.jobs.stamps import read_stamp
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.placement import TaskSpec


def new_job(
    app: Any, spec: TaskSpec, queue: str, message: Any, call: Call, lowest_first: bool
) -> NewJob:
    """Run the selectors and pack the message, or raise InvalidJob."""
    fields = call.fields
    priority = rank_priority(message.properties.get("priority"), lowest_first)
    place, stamps = fields.get(PLACE_HEADER), fields.get("stamps")
    is_repeat = fields.get("retries") or message.delivery_info.get("redelivered")
    stamp = read_stamp(fields)
    is_awaited = _is_in_canvas(call) or (stamp and stamp.is_awaited)
    placement = spec.place(queue, priority, call.args, call.kwargs, fields)
    # A broker delivers again all that a worker had prefetched. Singletons are still skipped.
    must_run = fields.get("retries") if placement.singleton else is_repeat
    return NewJob(
        fields["id"],
        pack(message),
        placement,
        read_time(app, fields.get("eta")),
        read_time(app, fields.get("expires")),
        [*(stamp_tags(app, stamps) if stamps else ()), *chord_tags(call)] or None,
        place,
        refusable=not is_repeat,
        may_merge=not (must_run or fields.get("eta") or is_awaited or place == REPLAYED),
        sent=stamp.sent if stamp else None,
        machine=stamp.machine if stamp else None,
        is_retry=bool(fields.get("retries")),
    )


def _is_in_canvas(call: Call) -> bool:
    """The last task of a chain has an empty `chain`, and not None. Protocol 1 has no `embed`."""
    parts = call.embed or call.fields
    has_sequel = call.fields.get("group") or parts.get("callbacks") or parts.get("chord")
    return bool(has_sequel) or parts.get("chain") is not None

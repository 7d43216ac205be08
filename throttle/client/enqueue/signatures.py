"""`Throttler.enqueue`: backpressure at the producer."""

from __future__ import annotations

import time
import uuid
from contextlib import suppress
from typing import Any

from celery.canvas import Signature
from kombu.serialization import dumps, loads

from throttle.errors import BacklogFull, InvalidJob, StoreUnavailable
from throttle.jobs.messages import RESERVATION_HEADER, rank_priority
from throttle.rules.declarations import ThrottledTask
from throttle.rules.demands import Demand
from throttle.rules.quantities import show
from throttle.store.producers import Reservation
from throttle.store.script import Store

SHORTEST_POLL, LONGEST_POLL = 0.005, 0.1


def task_of(app: Any, signature: Any, verb: str) -> Any:
    if not isinstance(signature, Signature) or signature.get("subtask_type"):
        raise InvalidJob(
            f"{verb} takes one task's signature, such as send.s(to), not {show(signature)}. "
            "Send a chain, group or chord with apply_async."
        )
    name = signature["task"]
    if (task := app.tasks.get(name)) is None:
        raise InvalidJob(f"{verb} needs the rules of {name}, so import its module first.")
    return task


def poll_interval(refusal: BacklogFull, left: float) -> float:
    return min(max(refusal.retry_after or LONGEST_POLL, SHORTEST_POLL), LONGEST_POLL, left)


def demands_of(task: Any, throttled: ThrottledTask, signature: Any) -> list[Demand]:
    """Run the selectors on the values that a worker will see."""
    args, kwargs = signature.args, signature.kwargs
    if throttled.declaration.pickers:
        serializer = signature.options.get("serializer") or task.serializer
        content_type, encoding, body = dumps((args, kwargs), serializer)
        args, kwargs = loads(body, content_type, encoding, accept=[content_type])
    return throttled.examine(args, kwargs, signature.options.get("headers") or {})[0]


def send_reserved(
    store: Store,
    task: Any,
    signature: Any,
    demands: list[Demand],
    timeout: float,
    lowest_first: bool,
) -> Any:
    reservation = Reservation(store, uuid.uuid4().hex)
    priority = rank_priority(signature.options.get("priority", task.priority), lowest_first)
    deadline = time.monotonic() + timeout
    while True:
        left = deadline - time.monotonic()
        discard = reservation.ask(task.name, priority, demands, last_try=left <= 0)
        if discard is None or discard.error is None:
            break
        if left <= 0 or not isinstance(discard.error, BacklogFull):
            raise discard.error
        time.sleep(poll_interval(discard.error, left))

    headers = {**(signature.options.get("headers") or {}), RESERVATION_HEADER: reservation.id}
    try:
        return signature.apply_async(headers=headers)
    except BaseException:
        with suppress(StoreUnavailable):
            reservation.cancel()
        raise

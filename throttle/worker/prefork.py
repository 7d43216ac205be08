"""On a reconnect or shutdown, prefork silently drops what no child has accepted.

Before Celery 5.6 it forgets the running tasks too, whose seats would then never be left.
"""

from __future__ import annotations

from collections.abc import Callable

from throttle.worker.seats import JobSeat, Seat


def flush_pool(flush: Callable[[], None], seats: set[Seat]) -> None:
    """Call the pool's own `flush`, and account for each of the `seats`."""
    results = [(seat, result) for seat in seats.copy() if (result := seat.result)]
    # A job that a child has been sent will run. Dropping it would run it twice.
    sent = [
        result
        for seat, result in results
        if isinstance(seat, JobSeat) and result._write_to and not result.accepted()
    ]
    for result in sent:
        result._accepted = True
    flush()
    for result in sent:
        result._accepted = False
    for seat, result in results:
        if result.ready():
            continue
        if result.accepted() or (result in sent and result._write_to._is_alive()):
            result._cache[result._job] = result
        else:
            result.discard()
            seat.release("unused") if isinstance(seat, JobSeat) else seat.leave()

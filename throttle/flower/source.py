"""Calls the store, the broker and the result backend off Flower's loop.

The threads are our own: on Flower's few, a silent store would starve Flower's API.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from throttle.client.depths import Depths
from throttle.client.one_job import Fate
from throttle.client.operator import Operator
from throttle.client.queues import Queues
from throttle.errors import StoreUnavailable

T = TypeVar("T")

STORE_PATIENCE = 8.0  # Above the store's own timeout, whose message says more.
BROKER_PATIENCE = 2.0
BACKEND_PATIENCE = 2.0


class Source:
    def __init__(self, app: Any) -> None:
        self.operator = Operator(app)
        self.stopped_purges: deque[str] = deque(maxlen=100)
        self._depths = Depths(app)
        self._readers = ThreadPoolExecutor(4, "throttle-read")
        self._controls = ThreadPoolExecutor(8, "throttle-control")
        self._broker = ThreadPoolExecutor(1, "throttle-broker")
        self._results = ThreadPoolExecutor(1, "throttle-results")

    async def read(self, call: Callable[[Operator], T], patience: float = STORE_PATIENCE) -> T:
        try:
            return await _run(self._readers, partial(call, self.operator), patience)
        except asyncio.TimeoutError:
            raise StoreUnavailable(
                f"The throttle store did not answer within {patience:g} seconds."
            ) from None

    async def control(self, call: Callable[[], T]) -> T:
        """There is no deadline: a large purge takes as long as it takes."""
        return await _run(self._controls, call, None)

    async def queues(self) -> Queues:
        """Return the queues, with the messages that the broker has for each if it says so."""
        queues = await self.read(lambda operator: operator.read_queues())
        read = partial(self._depths.read, queues.names)
        try:
            return queues.with_depths(await _run(self._broker, read, BROKER_PATIENCE))
        except asyncio.TimeoutError:
            return queues

    async def fate(self, task_id: str) -> Fate | None:
        """Return what became of a job, or nothing if the result backend does not say in time."""
        try:
            return await _run(self._results, partial(self.operator.fate, task_id), BACKEND_PATIENCE)
        except asyncio.TimeoutError:
            return None


async def _run(pool: ThreadPoolExecutor, call: Callable[[], T], patience: float | None) -> T:
    # A timeout also drops a call that has not begun, so none pile up in an outage.
    return await asyncio.wait_for(asyncio.wrap_future(pool.submit(call)), patience)

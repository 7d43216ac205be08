"""Gathers a burst's jobs into bundles, so that the store is called while the next are built."""

from __future__ import annotations

import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

from throttle.client.enqueue.holder import Entry, Holder

MOST_JOBS = 64  # In one call, which blocks Redis for a few milliseconds.
MOST_BYTES = 2**20
LONGEST_GATHERING = 0.05  # So that a slow iterable's jobs do not wait for a full bundle.


class Bundles:
    """A context manager. The caller's thread fills one bundle while another sends the last."""

    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._bundle: list[Entry] = []
        self._bytes = 0
        self._counts = Counter[str]()  # By partition.
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(2, "throttle-enqueue")
        self._sending: Future[None] | None = None

    def __enter__(self) -> Bundles:
        self._threads.submit(self._send_partial_bundles)
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.stopping.set()  # After Ctrl-C, it must not go on waiting for room.
        self._threads.shutdown()

    def add(self, entry: Entry) -> None:
        size = len(entry.job.message or b"")
        with self._lock:
            if self._bytes + size > MOST_BYTES:
                self._hand_over()
            self._bundle.append(entry)
            self._bytes += size
            self._counts[partition := entry.partition] += 1
            if self._counts[partition] == MOST_JOBS or self._has_failed():
                self._hand_over()

    def flush(self) -> None:
        """Wait until all jobs so far are in."""
        with self._lock:
            self._hand_over()
            if self._sending:
                self._sending.result()

    def _has_failed(self) -> bool:
        return bool(self._sending and self._sending.done() and self._sending.exception())

    def _send_partial_bundles(self) -> None:
        """A failed bundle ends this too. Its error reaches the caller from `add` or `flush`."""
        while not self._holder.stopping.wait(LONGEST_GATHERING):
            with self._lock:
                if not self._sending or self._sending.done():
                    self._hand_over()

    def _hand_over(self) -> None:
        """Once a bundle has failed, this raises its error each time, so no later one is sent."""
        if self._sending:
            self._sending.result()
        if bundle := self._bundle:
            self._bundle, self._bytes, self._counts = [], 0, Counter()
            self._sending = self._threads.submit(self._holder.hold, bundle)

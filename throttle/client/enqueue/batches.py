"""Gathers a burst's jobs into batches, and has the store take them in order."""

from __future__ import annotations

import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any, NamedTuple

from throttle.client.enqueue.capture import Publication, publish
from throttle.client.enqueue.signatures import poll_interval
from throttle.client.routing import Router
from throttle.errors import BacklogFull, StoreUnavailable
from throttle.jobs.results import announce, request_of
from throttle.store.jobs import Discard, NewJob
from throttle.store.placement import TaskSpec
from throttle.store.producers import hold_jobs
from throttle.store.script import StoreBug, StoreFull, StoreRepairing

MOST_JOBS = 64  # In one call, which blocks Redis for a few milliseconds.
MOST_BYTES = 2**20
LONGEST_GATHERING = 0.05  # So that a slow iterable's jobs do not wait for a full batch.


class Entry(NamedTuple):
    job: NewJob
    spec: TaskSpec
    message: Any
    events: list[Publication]


class Progress:
    def __init__(self) -> None:
        self.accepted: list[str] = []
        self.uncertain: list[str] = []  # Sent, and not answered.


class Holder:
    """Has the store take batches, and waits for room up to `patience` for each job."""

    def __init__(self, app: Any, router: Router, patience: float, progress: Progress) -> None:
        self.stopping = threading.Event()
        self._app = app
        self._router = router
        self._patience = patience
        self._progress = progress

    def hold(self, batch: list[Entry]) -> None:
        accepted, before = self._progress.accepted, len(self._progress.accepted)
        calls = _by_partition(batch)
        try:
            for some in calls:
                self._hold(some)
        finally:
            if len(calls) > 1:
                places = {each.job.task_id: place for place, each in enumerate(batch)}
                accepted[before:] = sorted(accepted[before:], key=places.__getitem__)

    def _hold(self, batch: list[Entry]) -> None:
        deadline = time.monotonic() + self._patience
        while batch and not self.stopping.is_set():
            is_last_try = time.monotonic() >= deadline
            taken, refusal = self._ask(batch, is_last_try)
            batch = batch[taken:]
            if taken:
                deadline = time.monotonic() + self._patience
            if refusal and (error := refusal.error):
                if is_last_try or not isinstance(error, BacklogFull):
                    raise error
                self.stopping.wait(poll_interval(error, deadline - time.monotonic()))

    def _ask(self, batch: list[Entry], is_last_try: bool) -> tuple[int, Discard | None]:
        jobs, progress = [each.job for each in batch], self._progress
        store = self._router.for_jobs(_partition(batch[0]))
        try:
            specs = {each.spec for each in batch}
            taken, refusal, merged = hold_jobs(store, specs, jobs, is_last_try)
        except StoreUnavailable as error:
            if not isinstance(error, StoreFull | StoreBug | StoreRepairing):  # Those are replies.
                progress.uncertain += [job.task_id for job in jobs]
            raise
        progress.accepted += [job.task_id for job in jobs[:taken]]
        publish(self._app, [event for each in batch[:taken] for event in each.events])
        for index, discard in merged.items():
            task = self._app.tasks[batch[index].spec.task]
            announce(task, request_of(batch[index].message), discard, self._send_event)
        return taken, refusal

    def _send_event(self, kind: str, **fields: Any) -> None:
        if self._app.conf.task_send_sent_event:
            with self._app.events.default_dispatcher() as events:
                events.send(kind, **fields)


def _partition(entry: Entry) -> str:
    return entry.job.placement.partition


def _by_partition(batch: list[Entry]) -> list[list[Entry]]:
    """Under `max_waiting`, jobs go strictly in order, so a refusal keeps out all later ones."""
    rules = (rule for spec in {each.spec for each in batch} for _, rule in spec.rules)
    is_bounded = any(rule._limit.max_waiting is not None for rule in rules)
    ordered = batch if is_bounded else sorted(batch, key=_partition)
    return [list(some) for _, some in groupby(ordered, _partition)]


class Batches:
    """A context manager. The caller's thread fills one batch while another sends the last."""

    def __init__(self, holder: Holder) -> None:
        self._holder = holder
        self._batch: list[Entry] = []
        self._bytes = 0
        self._counts = Counter[str]()  # By partition.
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(2, "throttle-enqueue")
        self._sending: Future[None] | None = None

    def __enter__(self) -> Batches:
        self._threads.submit(self._send_partial_batches)
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.stopping.set()  # After Ctrl-C, it must not go on waiting for room.
        self._threads.shutdown()

    def add(self, entry: Entry) -> None:
        size = len(entry.job.message or b"")
        with self._lock:
            if self._bytes + size > MOST_BYTES:
                self._hand_over()
            self._batch.append(entry)
            self._bytes += size
            self._counts[partition := _partition(entry)] += 1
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

    def _send_partial_batches(self) -> None:
        """A failed batch ends this too. Its error reaches the caller from `add` or `flush`."""
        while not self._holder.stopping.wait(LONGEST_GATHERING):
            with self._lock:
                if not self._sending or self._sending.done():
                    self._hand_over()

    def _hand_over(self) -> None:
        """Once a batch has failed, this raises its error each time, so no later one is sent."""
        if self._sending:
            self._sending.result()
        if batch := self._batch:
            self._batch, self._bytes, self._counts = [], 0, Counter()
            self._sending = self._threads.submit(self._holder.hold, batch)

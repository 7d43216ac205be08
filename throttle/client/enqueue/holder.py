"""Offers jobs to the store in order, and waits for room under `max_waiting`."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from throttle.client.enqueue.capture import Publication
from throttle.client.enqueue.outlet import Outlet
from throttle.errors import BacklogFull, StoreUnavailable
from throttle.rules.kinds import spec_of
from throttle.store.connection.script import StoreBug, StoreFull, StoreRepairing
from throttle.store.producers import Place
from throttle.store.wire.jobs import Discard, NewJob
from throttle.store.wire.placement import TaskSpec


class Entry(NamedTuple):
    job: NewJob
    spec: TaskSpec
    message: Any
    producer: Any = None  # As in a Publication.
    events: Sequence[Publication] = ()  # To be sent if the job is accepted.

    @property
    def partition(self) -> str:
        return self.job.placement.partition


@dataclass
class Progress:
    accepted: list[str] = field(default_factory=list)
    uncertain: list[str] = field(default_factory=list)  # Sent, and not answered.


@contextmanager
def reporting() -> Iterator[Progress]:
    """Whatever stops the sending says how far it got."""
    progress = Progress()
    try:
        yield progress
    except BaseException as error:
        vars(error).update(accepted=progress.accepted, uncertain=progress.uncertain)
        raise


def is_bounded(spec: TaskSpec) -> bool:
    return any(spec_of(rule).limit.max_waiting is not None for _, rule in spec.rules)


class Holder:
    """Each job waits up to `patience` for room."""

    def __init__(self, outlet: Outlet, patience: float, progress: Progress) -> None:
        self.stopping = threading.Event()
        self._outlet = outlet
        self._patience = patience
        self._progress = progress

    def hold(self, bundle: list[Entry]) -> None:
        accepted, before = self._progress.accepted, len(self._progress.accepted)
        calls = _by_partition(bundle)
        try:
            for some in calls:
                self._hold(some)
        finally:
            if len(calls) > 1:
                places = {each.job.task_id: place for place, each in enumerate(bundle)}
                accepted[before:] = sorted(accepted[before:], key=places.__getitem__)

    def reserve(self, entry: Entry, place: str) -> Place:
        """Have the store judge a job whose message will come later."""
        outlet = self._outlet
        deadline = outlet.now() + self._patience
        while True:
            is_last_try = outlet.now() >= deadline
            reservation, refusal = outlet.reserve(entry.spec, entry.job, place, is_last_try)
            if not refusal:
                return reservation
            self._wait_or_raise(refusal, is_last_try, deadline)

    def _hold(self, bundle: list[Entry]) -> None:
        now = self._outlet.now
        deadline = now() + self._patience
        while bundle and not self.stopping.is_set():
            is_last_try = now() >= deadline
            taken, refusal = self._ask(bundle, is_last_try)
            bundle = bundle[taken:]
            if taken:
                deadline = now() + self._patience
            if refusal:
                self._wait_or_raise(refusal, is_last_try, deadline)

    def _wait_or_raise(self, refusal: Discard, is_last_try: bool, deadline: float) -> None:
        assert refusal.error
        if is_last_try or not isinstance(refusal.error, BacklogFull):
            raise refusal.error
        self._outlet.wait_for_room(refusal.error, deadline, self.stopping)

    def _ask(self, bundle: list[Entry], is_last_try: bool) -> tuple[int, Discard | None]:
        jobs, outlet, progress = [each.job for each in bundle], self._outlet, self._progress
        try:
            specs = {each.spec for each in bundle}
            taken, refusal, merged = outlet.hold(specs, jobs, is_last_try)
        except StoreUnavailable as error:
            if not isinstance(error, StoreFull | StoreBug | StoreRepairing):  # Those are replies.
                progress.uncertain += [job.task_id for job in jobs]
            raise
        progress.accepted += [job.task_id for job in jobs[:taken]]
        outlet.publish([event for each in bundle[:taken] for event in each.events])
        for index, discard in merged.items():
            entry = bundle[index]
            outlet.announce(entry.spec.task, entry.message, discard, entry.producer)
        return taken, refusal


def _by_partition(bundle: list[Entry]) -> list[list[Entry]]:
    """Under `max_waiting`, jobs go strictly in order, so a refusal keeps out all later ones."""
    partition = attrgetter("partition")
    is_strict = any(map(is_bounded, {each.spec for each in bundle}))
    ordered = bundle if is_strict else sorted(bundle, key=partition)
    return [list(some) for _, some in groupby(ordered, partition)]

"""A producer's calls: holding jobs outright, and places under `max_waiting`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from throttle.rules.kinds import spec_of
from throttle.store.connection.script import Store
from throttle.store.wire.arrivals import Encoder
from throttle.store.wire.jobs import Discard, NewJob
from throttle.store.wire.placement import TaskSpec, offer
from throttle.store.wire.tokens import to_token


def hold_jobs(
    store: Store,
    specs: Iterable[TaskSpec],
    jobs: Sequence[NewJob],
    last_try: bool,
    present: Iterable[str] = (),
) -> tuple[int, Discard | None, dict[int, Discard]]:
    """Hold jobs in order, up to the first that is refused or can never fit.

    Return how many were taken, why the next was not, and those taken that merged at once.
    Raise Relocated if one of the rules that should be `present` in this partition is not.
    """
    found = store.call("hold", *_offer(specs, jobs, last_try, present), grows=True)[0]
    discard = Discard.read(found["discard"]) if "discard" in found else None
    return found["taken"], discard, {i: Discard.read(each) for i, each in found["merged"]}


def _offer(
    specs: Iterable[TaskSpec], jobs: Sequence[NewJob], last_try: bool, present: Iterable[str]
) -> tuple[dict[str, Any], list[bytes]]:
    encoder = Encoder()
    fields = offer({name: spec_of(rule).limit for spec in specs for name, rule in spec.rules})
    fields |= {"arrivals": [encoder.arrival(job) for job in jobs], "last_try": last_try}
    fields["present"] = [to_token(name) for name in present]
    return fields | {"lanes": encoder.lanes}, encoder.messages


@dataclass(frozen=True)
class Place:
    """A producer's place under `max_waiting`."""

    store: Store
    id: str

    def ask(
        self, spec: TaskSpec, job: NewJob, last_try: bool, present: Iterable[str] = ()
    ) -> Discard | None:
        """Reserve a place for a job whose message will come later, or return why not."""
        fields = _offer([spec], [replace(job, message=b"")], last_try, present)[0]
        found = self.store.call("reserve", fields | {"place": self.id}, grows=True)[0]
        return Discard.read(found["discard"]) if "discard" in found else None

    def cancel(self) -> None:
        self.store.call("unreserve", {"place": self.id})

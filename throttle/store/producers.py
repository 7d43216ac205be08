"""A producer's calls: holding jobs outright, and places under `max_waiting`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from throttle.rules.demands import Demand
from throttle.store.arrivals import Encoder
from throttle.store.jobs import Discard, NewJob
from throttle.store.permits import encode_demands
from throttle.store.placement import TaskSpec, offer
from throttle.store.script import Store
from throttle.store.tokens import to_token


def hold_jobs(
    store: Store, specs: Iterable[TaskSpec], jobs: Sequence[NewJob], last_try: bool
) -> tuple[int, Discard | None, dict[int, Discard]]:
    """Hold jobs in order, up to the first that is refused or can never fit.

    Return how many were taken, why the next was not, and those taken that merged at once.
    """
    encoder = Encoder()
    fields = offer({name: rule._limit for spec in specs for name, rule in spec.rules})
    fields |= {"arrivals": [encoder.arrival(job) for job in jobs], "last_try": last_try}
    found = store.call("hold", fields | {"lanes": encoder.lanes}, encoder.messages, grows=True)[0]
    discard = Discard.read(found["discard"]) if "discard" in found else None
    return found["taken"], discard, {i: Discard.read(each) for i, each in found["merged"]}


@dataclass(frozen=True)
class Reservation:
    """A producer's place under `max_waiting`."""

    store: Store
    id: str

    def ask(
        self, task: str, priority: int, demands: list[Demand], last_try: bool
    ) -> Discard | None:
        """Reserve a place, or return why not."""
        fields = {"reservation": self.id, "task": to_token(task), "priority": priority}
        fields |= {"demands": json.loads(encode_demands(demands)), "last_try": last_try}
        discard = self.store.call("reserve", fields, grows=True)[0].get("discard")
        return Discard.read(discard) if discard else None

    def cancel(self) -> None:
        self.store.call("unreserve", {"reservation": self.id})

"""Files held jobs again, where their task's decorator and the map of shards now put them.

See lua/dispatch/refiling.lua. Any number of workers may do this at once, and any may die at it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from throttle.errors import StoreUnavailable
from throttle.shards.transit import deliver
from throttle.store.connection.script import Store
from throttle.store.partitions import home_at
from throttle.store.poll import Outdated
from throttle.store.stores import Stores
from throttle.store.wire.arrivals import Encoder
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import Placement
from throttle.store.wire.tokens import to_text, to_token

# Both may return what is wrong with the job instead.
Placer = Callable[[Outdated], Placement | str]
TakeIn = Callable[[Outdated], NewJob | str]


class Refiler:
    """One go at a partition, for a worker that has joined it with this `manifest`.

    `take_in` reads a parked job as the intake does. Jobs for partitions that are `down` stay.
    `closed` names the rules that a poll has found closed here.
    """

    def __init__(
        self,
        stores: Stores,
        source: Store,
        worker: str,
        manifest: Manifest,
        place: Placer,
        take_in: TakeIn | None = None,
        down: Collection[str] = (),
        closed: Collection[str] = (),
    ) -> None:
        self.trouble: StoreUnavailable | None = None  # Why some jobs have stayed.
        self.awaited: set[str] = set()  # The partitions that jobs here are still meant for.
        self._stores, self._source = stores, source
        self._place, self._take_in = place, take_in or place
        self._down = dict.fromkeys(down, True)
        self._skipped: dict[str, bool] = {}
        away = {}
        for task, spec in manifest.specs.items():
            if any(stores.map.is_moving(name) for name, _ in spec.rules):
                self._skipped[to_token(task)] = True
            elif spec.home != home_at(source.partition):
                away[to_token(task)] = True
        self._fields = {
            "worker": worker,
            "queues": manifest.queue_tokens,
            "closed": [to_token(name) for name in closed],
            "away": away,
            "skipped": self._skipped,
            "down": self._down,
        }

    def step(self) -> bool:
        """Do a step. Return whether there may be more."""
        found, blobs = self._source.call("outdated", self._fields)
        targets = set(found["in_transit"])
        if "lane" in found:
            targets |= self._refile(found["lane"], found["jobs"], blobs)
        self.awaited = set(found["awaited"]) | {each for each in targets if not self._deliver(each)}
        return "lane" in found

    def _refile(self, lane: dict[str, Any], jobs: list[Any], blobs: list[bytes]) -> set[str]:
        """Return the partitions that some of the jobs are now in transit to."""
        encoder, changes = Encoder(), []
        place = self._take_in if lane.get("is_parked") else self._place
        queue, task = to_text(lane["queue"]), to_text(lane["task"])
        for job in jobs:
            message = blobs[job["message"]]
            new = place(Outdated(job["id"], lane["id"], queue, task, lane["priority"], message))
            change = {"id": job["id"], "task_id": job["task_id"]} | self._encode(new, encoder)
            if change.get("target") in self._down:
                self._skipped[lane["id"]] = True
            else:
                changes.append(change)
        if changes:
            fields = {"from": lane["id"], "jobs": changes, "lanes": encoder.lanes}
            self._source.call("refile", fields)
        else:
            self._skipped[lane["id"]] = True
        return {each["target"] for each in changes if "target" in each}

    def _encode(self, new: Placement | NewJob | str, encoder: Encoder) -> dict[str, Any]:
        if isinstance(new, str):
            return {"error": ascii(new)[1:-1]}
        if isinstance(new, NewJob):
            return {"placement": encoder.arrival(new), "target": new.placement.partition}
        is_elsewhere = new.partition != self._source.partition
        target = {"target": new.partition} if is_elsewhere else {}
        return {"placement": encoder.placement(new), **target}

    def _deliver(self, target: str) -> bool:
        if target not in self._down:
            try:
                deliver(self._stores, self._source, target)
            except StoreUnavailable as error:
                self.trouble, self._down[target] = error, True
        return target not in self._down

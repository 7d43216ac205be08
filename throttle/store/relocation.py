"""Carries held jobs to the partition where their task's decorator now puts them.

A job is leased at its source until its target has it, so a crash loses none. The target knows a job
that is brought twice. Only if a crash is followed by a rollback do both copies run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from throttle.errors import StoreUnavailable
from throttle.store.arrivals import Encoder
from throttle.store.controls import Mover
from throttle.store.manifests import Manifest
from throttle.store.placement import Placement, offer
from throttle.store.script import Store
from throttle.store.session import Outdated, read_outdated
from throttle.store.stores import Stores

Place = Callable[[Outdated], Placement | str]  # Or what is wrong with the job.


class _Placed(NamedTuple):
    job: Outdated
    placement: Placement
    rest: bytes


class Relocation(Mover):
    """For one worker, and one partition that it has joined with this `manifest`."""

    def __init__(
        self,
        stores: Stores,
        source: Store,
        worker: str,
        manifest: Manifest,
        lease: float,
        max_deliveries: int,
    ) -> None:
        super().__init__(source, lease, max_deliveries)
        self.trouble: StoreUnavailable | None = None  # Why some jobs have stayed.
        self._stores = stores
        self._manifest = manifest
        self._skipped: dict[str, bool] = {}  # Lanes with jobs that cannot go for now.
        self._fields = {"worker": worker, "queues": manifest.queue_tokens, "skipped": self._skipped}

    def carry_batch(self, place: Place, down: Collection[str] = ()) -> bool:
        """Return whether there may be more to carry. Jobs for partitions that are `down` stay."""
        found, blobs = self._store.call("take_outdated", self._lease | self._fields)
        errors, by_target = [], defaultdict[str, list[_Placed]](list)
        for each in found["jobs"]:
            job = read_outdated(each, blobs)
            if isinstance(placement := place(job), str):
                errors.append((job.id, ascii(placement)[1:-1]))
            else:
                by_target[placement.partition].append(_Placed(job, placement, blobs[each["rest"]]))
        moved, stays = list[str](), list[str]()
        for target, some in by_target.items():
            has_moved = target not in down and self._bring(self._stores[target], some)
            (moved if has_moved else stays).extend(each.job.id for each in some)
            if not has_moved:
                self._skipped[some[0].job.lane] = True
        if moved or errors:
            self._store.call("release_moved", {**self._owner, "moved": moved, "errors": errors})
        if stays:
            self._store.call("release", {**self._owner, "tokens": stays, "outcome": "unused"})
        return bool(found["jobs"])

    def _bring(self, target: Store, some: list[_Placed]) -> bool:
        encoder, jobs = Encoder(), []
        blobs = encoder.messages
        for job, placement, rest in some:
            blobs += [job.message, rest]
            numbers = {"message": len(blobs) - 1, "rest": len(blobs)}
            jobs.append({"id": job.id, **encoder.placement(placement), **numbers})
        rules = self._manifest.specs[some[0].job.task].rules
        fields = offer({name: rule._limit for name, rule in rules}) | {"from": some[0].job.lane}
        fields |= {"jobs": jobs, "lanes": encoder.lanes}
        try:  # A full server must take its own jobs, or they could neither run nor move.
            target.call("adopt", fields, blobs, grows=target.server is not self._store.server)
        except StoreUnavailable as error:
            self.trouble = error
            return False
        return True

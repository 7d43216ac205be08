"""New jobs as the input of a call. See lua/dispatch/intake.lua."""

from __future__ import annotations

from typing import Any

from throttle.store.connection.script import compact, micros
from throttle.store.wire.jobs import NewJob, id_token
from throttle.store.wire.placement import Placement


class Encoder:
    """Gathers what the jobs of one call share: their lanes, and their messages as blobs."""

    def __init__(self) -> None:
        self.lanes: dict[str, str] = {}
        self.messages: list[bytes] = []

    def placement(self, placement: Placement) -> dict[str, Any]:
        self.lanes[placement.lane] = placement.lane_text
        fields = {"lane": placement.lane, "line": placement.line, "costs": placement.costs}
        if placement.hidden:
            fields["hidden"] = placement.hidden
        if placement.sizes or placement.weight or placement.unique or placement.batch_size:
            fields |= compact(
                sizes=placement.sizes,
                weight=placement.weight,
                unique=placement.unique,
                singleton=placement.singleton,
                batch_size=placement.batch_size,
            )
        return fields

    def arrival(self, job: NewJob) -> dict[str, Any]:
        fields = self.placement(job.placement)
        fields["task_id"], fields["refusable"] = id_token(job.task_id), job.refusable
        self.messages.append(job.message)
        fields["message"] = len(self.messages)
        if job.sent is not None:
            fields["sent"] = job.sent
        if job.is_retry:
            fields["is_retry"] = True
        if (unique := fields.pop("unique", None)) and job.may_merge and not job.eta:
            fields["unique"] = unique | compact(machine=job.machine, stamp=job.sent)
        if job.eta or job.expires or job.tags or job.place:
            fields |= compact(
                eta=job.eta and micros(job.eta),
                expires=job.expires and micros(job.expires),
                tags=job.tags or None,
                place=job.place and id_token(job.place),
            )
        return fields

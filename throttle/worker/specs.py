"""What this worker's code says of its tasks: its manifest, and where each job belongs.

The loop replaces the task specs, and any thread may read them.
"""

from __future__ import annotations

from typing import Any

from kombu.serialization import prepare_accept_content

from throttle.errors import InvalidJob
from throttle.jobs.messages import Call, pack, rank_priority, read_call, unpack
from throttle.jobs.new_jobs import new_job
from throttle.store.partitions import partitions_of
from throttle.store.poll import Outdated
from throttle.store.wire.causes import cut
from throttle.store.wire.failures import Failure, no_placement
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import Placement, TaskSpec
from throttle.worker.celery_compat.queues import consumed, is_redis, strict_order


class Specs:
    def __init__(self, consumer: Any) -> None:
        self.by_task: dict[str, TaskSpec] = {}
        self._consumer = consumer
        self._app = consumer.app
        self._accept = prepare_accept_content(self._app.conf.accept_content)
        self._lowest_first = is_redis(consumer)
        self._manifest: Manifest | None = None
        self._queues: list[str] = []

    def replace(self, specs: dict[str, TaskSpec]) -> None:
        self.by_task, self._manifest = specs, None

    def is_throttled(self, task: str) -> bool:
        return bool((spec := self.by_task.get(task)) and spec.throttled)

    def manifest(self) -> Manifest | None:
        """Return what this worker declares now. Its queues change without a signal."""
        task_consumer, manifest = self._consumer.task_consumer, self._manifest
        if task_consumer is None:
            return None
        queues = consumed(task_consumer)
        if manifest is None or queues != self._queues:
            order = strict_order(self._consumer, queues)
            manifest = Manifest(self._app.main or "", queues, self.by_task.values(), order)
            self._manifest, self._queues = manifest, queues
        return manifest

    def unpack(self, stored: bytes) -> Any:
        return unpack(stored, self._accept)

    def new_job(self, task: str, queue: str, message: Any, call: Call) -> NewJob:
        return new_job(self._app, self.by_task[task], queue, message, call, self._lowest_first)

    def invalid_job(self, task: str, queue: str, message: Any, task_id: str, error: str) -> NewJob:
        """Return a job that has no placement, for the store to keep as failed."""
        priority = rank_priority(message.properties.get("priority"), self._lowest_first)
        placement = no_placement(queue, task, priority, partitions_of(self.by_task[task].home)[0])
        return NewJob(task_id, pack(message), placement, failure=Failure("invalid", cut(error)))

    def place_again(self, job: Outdated) -> Placement | str:
        """Return a held job's placement under this worker's code, or what is wrong with it."""
        try:
            call = read_call(self.unpack(job.message))
            spec = self.by_task[job.task]
            return spec.place(job.queue, job.priority, call.args, call.kwargs, call.fields)
        except Exception as error:
            return str(as_invalid(error))


def as_invalid(error: Exception) -> InvalidJob:
    if isinstance(error, InvalidJob):
        return error
    return InvalidJob(f"The job's message cannot be used: {type(error).__name__}: {error}")

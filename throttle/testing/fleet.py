"""Simulated workers. Each has a real session with the store, and polls when a real one would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf

from throttle.jobs.rate_limits import RateLimits
from throttle.store.connection.script import Store
from throttle.store.partitions import MAIN
from throttle.store.poll import Answer, Outdated, Release, Report, Session
from throttle.store.refiling import Refiler
from throttle.store.stores import Stores
from throttle.store.wire.failures import Keeping
from throttle.store.wire.jobs import Job, NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import Placement
from throttle.testing.clock import Clock

BATCH = 32
LONG_LEASE = 1e8


@dataclass(eq=False, kw_only=True)
class Worker:
    slots: int = 1000  # Free ones.
    host: str = ""
    latency: float = 0  # From when it is due to poll until it does.
    ahead: float = 0  # How far ahead of its start it may claim a job.
    lease: float = LONG_LEASE
    keeping: Keeping = field(default_factory=Keeping)
    dies_at: float = inf
    next_poll: float = inf
    report: Report = field(default_factory=Report)
    rate_limits: RateLimits = field(default_factory=RateLimits)
    session: Session = field(init=False)
    manifest: Manifest = field(init=False)


class Fleet:
    """Scripts take no time. A subclass says what becomes of the jobs that its workers get."""

    def __init__(self, store: Store, clock: Clock, max_deliveries: int) -> None:
        self.store = store
        self.clock = clock
        self.max_deliveries = max_deliveries
        self.workers: list[Worker] = []

    def on_claim(self, worker: Worker, job: Job) -> None:
        """The job has taken a slot, until it is given to `release`."""
        raise NotImplementedError

    def on_discard(self, job: Job) -> None:
        raise NotImplementedError

    def place_again(self, worker: Worker, job: Outdated) -> Placement | str:
        raise NotImplementedError

    def join(self, worker: Worker, manifest: Manifest) -> None:
        worker.session = Session(self.store, worker.lease, self.max_deliveries, worker.host)
        worker.session.capacity, worker.session.keeping = worker.slots, worker.keeping
        self.workers.append(worker)
        self.declare(worker, manifest)

    def declare(self, worker: Worker, manifest: Manifest) -> None:
        for spec in manifest.specs.values():
            spec.home = MAIN  # A simulation keeps every shard in the main partition.
        worker.manifest = manifest
        worker.session.declare(manifest)
        self.poll(worker)

    def stop(self, worker: Worker) -> None:
        self.workers.remove(worker)
        worker.dies_at = 0
        worker.session.leave()
        self.wake()

    def is_alive(self, worker: Worker) -> bool:
        return self.clock.now < worker.dies_at

    def poll(self, worker: Worker, arrivals: Sequence[NewJob] = ()) -> Answer:
        most, now = BATCH if self.is_alive(worker) else 0, self.clock.now
        report, worker.report = worker.report, Report()
        slots = min(worker.slots, most)
        worker.session.allowances = worker.rate_limits.allowances(now)
        answer = worker.session.poll(report, list(arrivals), slots, most, worker.ahead)
        worker.next_poll = inf
        for job in answer.claims:
            worker.slots -= 1
            worker.rate_limits.take(job.task, job.token, now + job.delay)
            self.on_claim(worker, job)
        for job in answer.discarded:
            self.on_discard(job)
            worker.report.released.append(Release(job.token, "ended"))
        has_refiled = answer.has_leaving_jobs and self.is_alive(worker) and self._refile(worker)
        wait = 0 if answer.discarded or has_refiled else answer.wake if worker.slots else inf
        if answer.passed_over and worker.slots:
            allowed_at = worker.rate_limits.next_at(answer.passed_over, now)
            wait = min(wait, ceil(round((allowed_at - now) * 1e6, 3)) / 1e6)  # The clock's steps.
        if wait < inf or worker.lease < LONG_LEASE:
            self.plan_poll(worker, now + min(wait, worker.lease / 6))
        return answer

    def _refile(self, worker: Worker) -> bool:
        place, store = partial(self.place_again, worker), self.store
        stores = store.stores or Stores(store)
        return Refiler(stores, store, worker.session.id, worker.manifest, place).step()

    def release(self, worker: Worker, release: Release) -> None:
        """Free the job's slot. The store hears of it at the worker's next poll."""
        worker.slots += 1
        worker.report.released.append(release)

    def wake(self, but: Worker | None = None) -> None:
        """Stands for the store's notifications."""
        for worker in self.workers:
            if worker is not but:
                self.plan_poll(worker, self.clock.now)

    def plan_poll(self, worker: Worker, time: float) -> None:
        time = round(time + worker.latency, 6)
        if time < min(worker.next_poll, worker.dies_at):
            worker.next_poll = time
            self.clock.at(
                time, lambda: worker.next_poll == time < worker.dies_at and self.poll(worker)
            )

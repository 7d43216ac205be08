"""One simulated worker that has all of an app's tasks and reads all its queues."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from celery.utils.time import rate

from throttle.client.enqueue.capture import Publication
from throttle.client.enqueue.routes import find_queue
from throttle.client.enqueue.signatures import task_of
from throttle.errors import InvalidJob
from throttle.jobs.messages import Call, read_call, unpack
from throttle.jobs.new_jobs import new_job
from throttle.rules.configured import shares_rate_limit
from throttle.rules.declarations import throttled_task, throttled_tasks
from throttle.rules.quantities import LONGEST
from throttle.settings import Settings
from throttle.store.admin.reports import queue_statuses
from throttle.store.connection.script import Store
from throttle.store.poll import Outdated
from throttle.store.wire.jobs import Discard, Job, NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import Placement, TaskSpec
from throttle.testing.bodies import SimulatedJob
from throttle.testing.charging import misfit, under_first_fit
from throttle.testing.clock import Clock
from throttle.testing.delivery import Courier
from throttle.testing.fleet import BATCH, Fleet, Worker


@dataclass(frozen=True)
class Start:
    at: float  # Seconds from the simulation's start.
    task: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    task_id: str


Body = Callable[[Start], object]


class AppFleet(Fleet):
    """Jobs that are sent at one moment go to the store in batches, so `flush` before a look."""

    def __init__(
        self,
        app: Any,
        settings: Settings,
        store: Store,
        clock: Clock,
        slots: int,
        runtime: float,
        body: Body | None,
    ) -> None:
        super().__init__(store, clock, settings.max_deliveries)
        self.starts: list[Start] = []
        self.app = app
        self._runtime = runtime
        self._body = body
        self.courier = Courier(app, clock.unix_time)
        self._specs = {
            name: TaskSpec(name, task) for name, task in throttled_tasks(app.tasks).items()
        }
        self._queues = list(app.amqp.queues)
        self._arrivals: list[NewJob] = []
        self._held = self._running = 0
        self._worker = Worker(slots=slots, host=settings.host, keeping=settings.keeping)
        if not app.conf.worker_disable_rate_limits:
            own = [task for task in app.tasks.values() if not shares_rate_limit(task)]
            rates = {task.name: rate(task.rate_limit) for task in own}
            self._worker.rate_limits.rates = {name: each for name, each in rates.items() if each}
        self.join(self._worker, self._manifest())

    def _manifest(self) -> Manifest:
        strategy = self.app.conf.broker_transport_options.get("queue_order_strategy")
        order = list(self._queues) if strategy == "priority" else None
        return Manifest(self.app.main or "", self._queues, self._specs.values(), order)

    def send(self, signature: Any) -> str:
        """Send a job as `delay` would, and return its task id."""
        task = task_of(self.app, signature, "Simulation.send")
        return self.courier.deliver(task, signature, partial(self._receive, task))

    def _receive(self, task: Any, publication: Publication) -> None:
        queue, message = self.queue_of(task, publication), publication.message()
        spec, call = self._specs[task.name], read_call(message)
        job = new_job(self.app, spec, queue, message, call, self.courier.lowest_first)
        self._arrivals.append(job)
        if len(self._arrivals) == BATCH or _may_misfit(spec, call):
            discard = self.flush()
            if discard and isinstance(discard.error, InvalidJob):
                raise discard.error

    def queue_of(self, task: Any, publication: Publication) -> str:
        """Return a message's queue, which the worker reads from now on."""
        queue = find_queue(self.app, *publication.route) or self.app.conf.task_default_queue
        self._learn(task, queue)
        return queue

    def note_held(self, count: int) -> None:
        """A producer has put jobs into the store."""
        self._held += count
        self.poll(self._worker)

    def _learn(self, task: Any, queue: str) -> None:
        """A task with no rules, or a queue that Celery has just made up, is new to the worker."""
        if task.name not in self._specs or queue not in self._queues:
            self.flush()
            self._specs.setdefault(task.name, TaskSpec(task.name, throttled_task(task)))
            self._queues = list(dict.fromkeys([*self._queues, queue]))
            self.declare(self._worker, self._manifest())

    def flush(self) -> Discard | None:
        """Return why the last job that was sent will not run, if it will not."""
        discard = None
        while arrivals := self._arrivals:
            answer = self.poll(self._worker, arrivals)
            self._arrivals = arrivals[answer.held :]
            self._held += answer.held - len(answer.discards)
            discard = answer.discards.get(len(arrivals) - 1)
        return discard

    def run_out(self) -> None:
        """A schedule has timers for ever, so stop after the longest wait that can be declared."""
        worker, clock = self._worker, self.clock
        clock.advance(0)
        began = clock.now
        while (
            self._running or worker.report.released or (worker.next_poll < inf and self._has_held())
        ):
            if clock.now > max(began, self.starts[-1].at if self.starts else 0) + LONGEST:
                break
            clock.step()
        clock.advance(0)

    def _has_held(self) -> bool:
        """The count leaves out jobs that come back, so the store has the last word."""
        if self._held <= 0:
            self._held = sum(queue.held for queue, _ in queue_statuses(self.store, self._queues))
        return self._held > 0

    def on_claim(self, worker: Worker, job: Job) -> None:
        clock, calls = self.clock, [_read(each.message) for each in job.each()]
        starts = [
            Start(clock.now, job.task, tuple(call.args), dict(call.kwargs), call.fields["id"])
            for call in calls
        ]
        self.starts += starts
        self._held -= len(starts)
        self._running += 1
        running = SimulatedJob(self.app.tasks[job.task], job, worker.session)
        if self._body:  # Not in the midst of this poll, since it may use the simulation.
            clock.at(clock.now, partial(running.run, [partial(self._body, x) for x in starts]))
        clock.at(clock.now + self._runtime, partial(self._finish, running))

    def _finish(self, job: SimulatedJob) -> None:
        self._running -= 1
        self.release(self._worker, job.end(self._runtime))
        self.wake()

    def on_discard(self, job: Job) -> None:
        self._held -= 1

    def place_again(self, worker: Worker, job: Outdated) -> Placement:
        call, spec = _read(job.message), self._specs[job.task]
        return spec.place(job.queue, job.priority, call.args, call.kwargs, call.fields)


def _read(packed: bytes) -> Call:
    message = unpack(packed)
    message.accept = {message.content_type}
    return read_call(message)


def _may_misfit(spec: TaskSpec, call: Call) -> bool:
    """Only the store knows for sure, since an override may make room."""
    if not spec.throttled:
        return False
    demands, _ = spec.throttled.examine(call.args, call.kwargs, call.fields)
    return any(map(misfit, under_first_fit(demands)))

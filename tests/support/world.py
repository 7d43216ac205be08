"""Tasks without Celery for the workers of `throttle.testing`, and what became of each job."""

import itertools
import uuid
from dataclasses import dataclass, field
from math import inf
from types import SimpleNamespace

from celery import Task

from throttle import RateLimited, Throttler, throttled
from throttle.rules.declarations import throttled_task
from throttle.rules.demands import find_demands
from throttle.settings import Settings
from throttle.store.admin import integrity
from throttle.store.connection.address import parse_address
from throttle.store.connection.script import Store
from throttle.store.permits import Caller, settle_job
from throttle.store.poll import Release, part_token
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import TaskSpec
from throttle.testing import fleet
from throttle.testing.clock import Clock
from throttle.testing.fleet import BATCH, LONG_LEASE, Fleet

EPOCH = 1_800_000_000  # A whole hour, with enough digits to show any loss of precision.


@dataclass(eq=False)
class Job:
    id: str
    task: str
    queue: str
    priority: int
    arguments: dict
    duration: float
    held_at: float
    starts: list = field(default_factory=list)
    discard: object = None
    ended_at: float = inf
    worker: object = None
    token: str = ""
    checkpoint: str | None = None  # What it last came back with.
    call: list = field(default_factory=list, repr=False)  # The jobs that it last started with.

    @property
    def started_at(self):
        return self.starts[0] if self.starts else inf


@dataclass(eq=False)
class Worker(fleet.Worker):
    queue: str = "q"
    plans: dict | None = None  # Its own version of the code. By default, the world's.
    host: str = field(default="host", kw_only=True)


def make_plan(name, *rules, app=None, rate_limit=None, **options):
    """The settings of `app` may give the task more."""

    def run(**_):
        pass

    def run_batch(user, bot, cost, group, record, plan, n, id, rate, count, weight):
        """A Batch takes no `**`."""

    run = run_batch if options.get("batch") else run
    run.__qualname__ = name
    run = throttled(*rules, **options)(run) if rules or options else run
    task = SimpleNamespace(
        name=name, run=run, app=app, rate_limit=rate_limit, Strategy=Task.Strategy
    )
    return TaskSpec(name, throttled_task(task))


class World(Fleet):
    """Times are seconds from `epoch`, and scripts take none. `skew` moves the store's clock."""

    def __init__(self, url, *workers, epoch=EPOCH, max_deliveries=25):
        self.skew, self.epoch, clock = 0.0, epoch, Clock(epoch)
        address, prefix = parse_address(url, {}), f"t{uuid.uuid4().hex[:8]}:{{t}}:"
        store = Store(address, prefix, lambda: clock.unix_time() + self.skew)
        super().__init__(store, clock, max_deliveries)
        self.plans, self.jobs, self.started, self.at = {}, {}, [], clock.at
        self.calls, self.signals, self.notices = [], [], []
        self._numbers = itertools.count()
        backend = SimpleNamespace(store_result=lambda *_, **__: None)
        app = SimpleNamespace(
            tasks={},
            backend=backend,
            amqp=SimpleNamespace(queues={}),
            conf=SimpleNamespace(accept_content=[]),
        )
        self.throttler = Throttler(app)
        vars(self.throttler._connection).update(
            store=self.store, settings=Settings(address, prefix, 30, 25), is_enabled=lambda: True
        )
        for worker in workers or [Worker()]:
            self.add(worker)

    @property
    def worker(self):
        return self.workers[0]

    @property
    def now(self):
        return self.clock.now

    def add(self, worker):
        self.join(worker, self._manifest(worker))
        return worker

    def _manifest(self, worker):
        return Manifest("app", [worker.queue], (worker.plans or self.plans).values())

    def task(self, name, *rules, **options):
        self.plans[name] = make_plan(name, *rules, **options)
        for worker in self.workers:
            if self.now < worker.dies_at or not self.now:
                self.declare(worker, self._manifest(worker))

    def send(self, task, copies=1, **fields):
        return self.send_each(task, [fields] * copies)[-1]

    def send_each(self, task, all_fields, via=None):
        """Hold a job for each dict of arguments and options, in batches."""
        made = [self._make(task, via, **fields) for fields in all_fields]
        queue = made[0][0].queue
        via = via or next((w for w in self.workers if w.queue == queue), self.worker)
        for start in range(0, len(made), BATCH):
            batch = made[start : start + BATCH]
            answer = self.poll(via, [new for _, new in batch])
            for index, discard in answer.discards.items():
                batch[index][0].discard, batch[index][0].ended_at = discard, self.now
        self.wake()
        return [job for job, _ in made]

    def _make(self, task, via, queue="q", priority=0, duration=0, **arguments):
        options = {
            name: arguments.pop(name)
            for name in (
                "tags",
                "refusable",
                "place",
                "may_merge",
                "machine",
                "is_retry",
            )
            if name in arguments
        }
        for name in ("eta", "expires"):
            if name in arguments:
                options[name] = self.epoch + arguments.pop(name)
        if "sent" in arguments:
            options["sent"] = round((self.epoch + arguments.pop("sent")) * 1e6)
            options.setdefault("machine", "web")
        number = f"j{next(self._numbers)}"
        task_id = arguments.pop("task_id", number)
        job = self.jobs[number] = Job(task_id, task, queue, priority, arguments, duration, self.now)
        plans = (via and via.plans) or self.plans
        return job, NewJob(task_id, f"0{number}".encode(), self._file(plans[task], job), **options)

    def _file(self, plan, job):
        arguments = {"user": 0, "bot": 0, "cost": 1, "group": None, **job.arguments}
        size = arguments.get("batch_size")
        headers = {"retries": 1, "throttle_batch": size} if size else {}
        return plan.place(job.queue, job.priority, (), arguments, headers)

    def poll(self, worker, arrivals=()):
        answer = super().poll(worker, arrivals)
        self.signals += answer.signals
        self.notices += answer.notices
        return answer

    def _find(self, stored):
        *checkpoints, name = (x.removeprefix("r")[1:] for x in stored.message.decode().split("\n"))
        job = self.jobs[name.strip()]
        job.checkpoint = checkpoints[0] if checkpoints else None
        return job

    def on_claim(self, worker, claim):
        self.calls.append(call := [self._find(each) for each in claim.each()])
        for job in call:
            job.worker, job.token, job.call = worker, claim.token, call
            self._start(job, claim.delay)

    def on_discard(self, stored):
        job = self._find(stored)
        job.discard, job.ended_at = stored.discard, self.now

    def place_again(self, worker, outdated):
        job = self._find(outdated)
        return self._file((worker.plans or self.plans)[job.task], job)

    def _start(self, job, delay=0):
        job.starts.append(round(self.now + delay, 6))
        self.started.append(job)
        if job.worker and job.duration < inf and job is job.call[0]:
            self.at(self.now + delay + job.duration, lambda: self.finish(job))

    def finish(self, job, outcome="succeeded", pause=None, strained=(), failure=None):
        self.release(job.worker, Release(job.token, outcome, pause, strained, failure))
        self._report_end(job)

    def finish_each(self, job, outcomes, keeper):
        """End each job of a batch in its own way."""
        job.worker.report.splits[job.token] = keeper
        job.worker.slots += 1
        for place, outcome in enumerate(outcomes, 1):
            token = job.token if place == keeper else part_token(job.token, place)
            job.worker.report.released.append(Release(token, outcome))
        self._report_end(job)

    def _report_end(self, job):
        for each in job.call or [job]:
            each.ended_at = self.now
        if self.now < job.worker.dies_at:
            self.poll(job.worker)
            self.wake(but=job.worker)

    def settle(self, job, rule, cost):
        settle_job(self.store, job.worker.session.id, job.token, rule, cost)
        self.wake()

    def caller(self, *rules, lease=LONG_LEASE, urgent=False, **arguments):
        named = [(rule.name, rule) for rule in rules]
        arguments = {"user": 0, "bot": 0, "cost": 1, **arguments}
        return Caller(self.store, find_demands(named, arguments, {}), lease, urgent, "host")

    def allows(self, *rules, **arguments):
        """Ask as `acquire` does with no timeout."""
        try:
            return self.caller(*rules, **arguments).ask(0, 0) is None
        except RateLimited:
            return False

    def wait_in_acquire(self, *rules, latency=0.005, grace=0.25):
        job = Job("", "caller", "", 0, {}, 0, self.now)
        caller = self.caller(*rules)

        def ask():
            if (wait := caller.ask(inf, grace)) is None:
                self._start(job)
                caller.finish()
                self.wake()
            else:
                self.at(self.now + wait + latency, ask)

        ask()
        return job

    def control(self, name, *args, **kwargs):
        result = getattr(self.throttler, name)(*args, **kwargs)
        self.wake()
        return result

    def status(self, target):
        return self.throttler.status(target)[0]

    def run(self, seconds):
        """Let time pass, and return the jobs that started meanwhile."""
        before = len(self.started)
        self.clock.advance(seconds)
        return self.started[before:]

    def times(self, task=None):
        return sorted(
            t for job in set(self.started) if task in (None, job.task) for t in job.starts
        )

    def ahead(self, job):
        """How many jobs started while this one waited."""
        assert job.starts
        earlier = self.started[: self.started.index(job)]
        return sum(other.started_at > job.held_at for other in earlier)

    def faults(self):
        """The invariants that the store breaks."""
        return integrity.check(self.store)

    def stored_keys(self):
        found = self.store.client.scan_iter(f"{self.store.prefix}*", 1000)
        return sorted(key.decode().removeprefix(self.store.prefix) for key in found)

    def leftovers(self):
        """The keys that a drained backlog should not leave behind."""
        lasting = (
            *("meta", "rules", "rule:", "limiter:", "log:", "history:", "calendars"),
            *("manifests", "members:", "consumers:", "owner", "idle:", "told"),
            *("changes", "would_hold:", "last_poll:", "expiries", "pool:"),
            *("task_specs", "codes", "code_", "users:", "queues"),
            "failed",
        )
        return [key for key in self.stored_keys() if not key.startswith(lasting)]

"""A store with no worker: the benchmark makes the calls that a dispatcher would."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from celery import Celery

from benchmarks.bench import Bench
from benchmarks.contenders import UNBOUND
from benchmarks.envelopes import QUEUE, Envelopes, user
from throttle import Throttler, TokenBucket, throttled
from throttle.jobs.messages import pack
from throttle.rules.declarations import throttled_tasks
from throttle.rules.kinds import Rule
from throttle.settings import read_settings
from throttle.store.connection.script import Store
from throttle.store.poll import Answer, Release, Report, Session
from throttle.store.wire.failures import Keeping
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import TaskSpec
from throttle.worker.dispatch.partition import MOST_JOBS

BATCH = MOST_JOBS
LEASE = 3600  # No heartbeat is sent between measurements.


def unbound(key: str | None = None) -> Rule:
    return TokenBucket(f"{UNBOUND}/s", burst=UNBOUND, key=key)


class Clock:
    """Stands in for Redis's clock, and moves only when `now` is changed."""

    def __init__(self) -> None:
        self.now = float(int(time.time()))

    def __call__(self) -> float:
        return self.now


class Tasks:
    """Tasks that take `(user, number)`, each with its decorator, on a Redis of their own."""

    def __init__(
        self, bench: Bench, decorators: Mapping[str, Callable[..., Any]], clock: Clock | None
    ) -> None:
        self.server = bench.redis()
        self.app = app = bench.enter_context(Celery("bench", broker=self.server.url))
        for name, decorate in decorators.items():

            def job(user: str, number: int) -> None: ...

            app.task(name=name, shared=False)(decorate(job))
        self.throttler = Throttler(app)
        found = throttled_tasks(app.tasks)
        self._specs = {name: TaskSpec(name, found[name]) for name in decorators}
        self._envelopes = Envelopes(app, self.server)
        self._settings = read_settings(app)
        self._store = Store(self._settings.address, self._settings.prefix, clock)
        bench.callback(self._store.close)

    def join(self, queue: str = QUEUE, keeping: Keeping | None = None) -> Session:
        session = Session(self._store, LEASE, self._settings.max_deliveries)
        session.keeping = keeping or session.keeping
        session.declare(Manifest("bench", [queue], self._specs.values()))
        session.poll(Report(), [], 0)
        return session

    def new_job(self, task: str, args: tuple[str, int], queue: str = QUEUE) -> NewJob:
        message = self._envelopes.as_delivered(task, args)
        placement = self._specs[task].place(queue, 0, args, {}, message.headers)
        return NewJob(message.headers["id"], pack(message), placement)

    def hold(self, session: Session, tasks: Iterable[str], queue: str = QUEUE) -> None:
        """Hold a job for each of these names."""
        jobs = [self.new_job(task, (user(n), n), queue) for n, task in enumerate(tasks)]
        for first in range(0, len(jobs), BATCH):
            _checked_poll(session, [], jobs[first : first + BATCH], 0)


def _checked_poll(session: Session, ended: list[Release], jobs: list[NewJob], slots: int) -> Answer:
    answer = session.poll(Report(released=ended), jobs, slots)
    if answer.held != len(jobs) or answer.lost:
        raise RuntimeError(f"The store refused a job or lost a lease: {answer}")
    return answer


class Backlog:
    """The task `job` under these rules, and one dispatcher. Its jobs go round `users` users.

    `options` are for `throttled`, and `others` are more tasks.
    """

    def __init__(
        self,
        bench: Bench,
        *rules: Rule,
        users: int,
        clock: Clock | None = None,
        others: Mapping[str, Callable[..., Any]] | None = None,
        **options: Any,
    ) -> None:
        self.tasks = Tasks(bench, {"job": throttled(*rules, **options), **(others or {})}, clock)
        self.server, self.throttler = self.tasks.server, self.tasks.throttler
        self.session = self.tasks.join()
        self._users = users
        self._made = 0
        self._running: list[Release] = []

    def new_jobs(self, count: int) -> list[NewJob]:
        self._made += count
        numbers = range(self._made - count, self._made)
        return [self.tasks.new_job("job", (user(n % self._users), n)) for n in numbers]

    def poll(self, holds: list[NewJob], slots: int) -> Answer:
        """Release what the last call claimed, hold these, and claim up to `slots`."""
        answer = _checked_poll(self.session, self._running, holds, slots)
        self._running = [Release(job.token, "succeeded") for job in answer.claims]
        return answer

    def claim(self, count: int, holds: list[NewJob] | None = None) -> Answer:
        """A call in which the rules must let `count` jobs start."""
        answer = self.poll(holds or [], count)
        if len(answer.claims) != count:
            raise RuntimeError(f"Claimed {len(answer.claims)} jobs where {count} were due.")
        return answer

    def fill(self, count: int) -> None:
        """Hold this many more. Each batch is packed while Redis takes in the one before."""
        with ThreadPoolExecutor(1) as sender:
            sending = None
            for first in range(0, count, BATCH):
                batch = self.new_jobs(min(BATCH, count - first))
                if sending:
                    sending.result()
                sending = sender.submit(self.poll, batch, 0)
            if sending:
                sending.result()

"""The longest call to Redis for 1,000 tasks on 200 queues, 200 machines and 100,000 paused keys.

Every task has a rule of its own, and the deploys change the period of all of them. Each scene is
played three times on a new server, and the longest call of each round is read from SLOWLOG.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from celery import Celery

from benchmarks.bench import Bench
from benchmarks.figures import Figure, Measure
from benchmarks.meters import slow_calls
from throttle import Host, LeakyBucket, Throttler, throttled
from throttle.rules.declarations import throttled_tasks
from throttle.settings import read_settings
from throttle.store.admin import integrity
from throttle.store.connection.script import Store
from throttle.store.poll import Report, Session
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import TaskSpec

LONGEST = Measure("longest call, ms")
TOTAL = Measure("all calls, ms")
LEASE = 3600
ABOVE_MICROS = 30  # This leaves out the scripts' own commands, and no script.

Scene = Iterator[tuple[str, Callable[[], object]]]


class Fleet:
    """Workers' sessions on one server."""

    def __init__(self, bench: Bench, queues: int) -> None:
        self.server = bench.redis()
        self.queues = [f"queue{n}" for n in range(queues)]
        self._bench = bench
        self.app = self._new_app()
        settings = read_settings(self.app)
        self.store = Store(settings.address, settings.prefix)
        bench.callback(self.store.close)

    def _new_app(self) -> Celery:
        return self._bench.enter_context(Celery("bench", broker=self.server.url))

    def code(self, tasks: int, throttles: int, rate: str, key: Any = None) -> Manifest:
        self.app = app = self._new_app()
        for n in range(tasks):

            def job(user: int) -> None: ...

            job.__qualname__ = f"job{n}"
            body = throttled(LeakyBucket(rate, key=key))(job) if n < throttles else job
            app.task(name=f"job{n}", shared=False, lazy=False)(body)
        found = throttled_tasks(app.tasks)
        specs = [TaskSpec(f"job{n}", found.get(f"job{n}")) for n in range(tasks)]
        return Manifest("bench", self.queues, specs)

    def start(self, manifest: Manifest, host: str = "") -> Session:
        session = Session(self.store, LEASE, 25, host)
        session.declare(manifest)
        session.poll(Report(), [], 0)
        return session

    def hold(self, session: Session, manifest: Manifest) -> None:
        """Give each throttled task a job."""
        for n, spec in enumerate(each for each in manifest.specs.values() if each.rules):
            placement = spec.place(self.queues[n % len(self.queues)], 0, (n,), {}, {})
            session.poll(Report(), [NewJob(f"id{n}", b"0{}\n", placement)], 0)

    def outlive(self, dead: Session, survivor: Session) -> None:
        """End one worker's lease, and have another poll until it has cleared up."""
        client, prefix = self.store.client, self.store.prefix
        client.zadd(f"{prefix}owners", {dead.id: 0})
        while client.exists(f"{prefix}owner:{dead.id}") or client.hexists(
            f"{prefix}meta", "election"
        ):
            survivor.poll(Report(), [], 0)


def tasks(bench: Bench, fleet: Fleet, throttles: int) -> Scene:
    count = bench.size(1000, 20)
    old, new = (fleet.code(count, throttles, rate) for rate in ("1/h", "24/day"))
    name, workers = f"{min(throttles, count):,} throttled", []
    yield f"{name}: the first start", lambda: workers.append(fleet.start(old))
    yield f"{name}: another start and stop", lambda: fleet.start(old).leave()
    fleet.hold(workers[0], old)
    yield f"{name}: a deploy's start", lambda: workers.append(fleet.start(new))
    throttler = Throttler(fleet.app)
    yield f"{name}: status and queues", lambda: (throttler.status(), throttler.queues())
    yield f"{name}: check --deep", lambda: integrity.check(fleet.store)
    yield f"{name}: the old code's death", lambda: fleet.outlive(*workers)
    yield f"{name}: the last stop", workers[1].leave


def machines(bench: Bench, fleet: Fleet) -> Scene:
    workers = list[Session]()
    hosts = [f"host{n}" for n in range(bench.size(200, 5))]
    code = fleet.code(bench.size(1000, 20), 10, "1/h", Host())
    yield "machines: all start", lambda: workers.extend(fleet.start(code, x) for x in hosts)
    fleet.hold(workers[0], code)
    throttler = Throttler(fleet.app)
    yield "machines: status and queues", lambda: (throttler.status(), throttler.queues())
    yield "machines: all stop", lambda: list(map(Session.leave, workers))


def paused_keys(bench: Bench, fleet: Fleet) -> Scene:
    keys = range(bench.size(100_000, 500))
    old = fleet.start(fleet.code(1, 1, "1/h", "user"))
    client: Any = fleet.server.client
    throttler = Throttler(fleet.app)
    rule = throttler.status()[0].name
    throttler.pause(rule, key=0)
    throttler.override(rule, "2/h", key=0)
    [paused], [overridden] = client.keys("*:paused:*"), client.keys("*:overrides:*")
    client.zadd(paused, dict.fromkeys(map(str, keys), client.zscore(paused, "0")))
    client.hset(overridden, mapping=dict.fromkeys(map(str, keys), client.hget(overridden, "0")))
    new = fleet.code(1, 1, "24/day", "user")
    yield "paused keys: a deploy's start", lambda: fleet.start(new)
    yield "paused keys: the old code's stop", old.leave


SCENES: list[Callable[[Bench, Fleet], Scene]] = [
    partial(tasks, throttles=1000),
    partial(tasks, throttles=10),
    machines,
    paused_keys,
]


def run(bench: Bench) -> Iterator[Figure]:
    longest, total = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for _ in range(bench.size(3, 1)):
        for play in SCENES:
            with bench.part() as part:
                fleet = Fleet(part, bench.size(200, 5))
                for name, action in play(part, fleet):
                    with slow_calls(fleet.server, ABOVE_MICROS) as calls:
                        action()
                    longest[name].append(max(calls))
                    total[name].append(sum(calls))
    for name, found in longest.items():
        yield LONGEST.of(name, found, at_most=20)
        yield TOTAL.of(name, total[name])

"""Deploys, and runs of `migrate` that move rules between shards, under random traffic.

Each step is one thing that a process would do, so any of them may come between any two others.
"""

import itertools
import uuid
from contextlib import suppress
from random import Random
from types import SimpleNamespace

from tests.store.oracle import is_over
from tests.support.world import EPOCH, make_plan
from throttle import Concurrency, RateLimited, Shard, Throttler
from throttle.rules import names
from throttle.rules.demands import find_demands
from throttle.rules.kinds import spec_of
from throttle.settings import Settings
from throttle.shards import housekeeping, moves
from throttle.shards.plan import plan
from throttle.shards.routing import Router
from throttle.store.admin import integrity
from throttle.store.connection.address import parse_address
from throttle.store.connection.script import Relocated, Store
from throttle.store.partitions import home_of
from throttle.store.permits import Caller
from throttle.store.poll import Release, Report, Session
from throttle.store.refiling import Refiler
from throttle.store.stores import Stores
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest

SHARDS = [None, Shard("a"), Shard("a", ways=2), Shard("b", ways=3)]
KEYS = ["ann", "bob", "cy", "x{y}"]
LEASE = 1e6


class Crash(Exception):
    pass


class MortalStore(Store):
    """Its process dies just after the call that uses up the story's `calls_left`."""

    def beside(self, server, prefix, partition):
        other = super().beside(server, prefix, partition)
        other.__class__, other.story = MortalStore, self.story
        return other

    def call(self, *arguments, **options):
        answer = super().call(*arguments, **options)
        self.story.calls_left -= 1
        if self.story.calls_left == 0:
            raise Crash
        return answer


class ShardStory:
    """`make_rule` takes `key`, `name` and `shard`. The task has a Concurrency beside that rule."""

    def __init__(self, url, seed, make_rule, shard=None, **task_options):
        self.random, self.now, self.calls_left = Random(seed), 0.0, -1
        address, prefix = parse_address(url, {}), f"s{uuid.uuid4().hex[:8]}:{{t}}:"
        main = MortalStore(address, prefix, lambda: EPOCH + self.now)
        main.story, self.stores = self, Stores(main)
        app = SimpleNamespace(tasks={}, conf=None, amqp=SimpleNamespace(queues={}))
        self.throttler = Throttler(app)
        vars(self.throttler._connection).update(
            is_enabled=lambda: True, store=main, settings=Settings(address, prefix, 30, 25)
        )
        self.sent, self.started, self.running, self.workers = {}, [], [], []
        self.uses = {key: [] for key in KEYS}
        self._make_rule, self._numbers = make_rule, itertools.count()
        self.movers, self._task_options = [], task_options
        self.deploy(shard)

    def deploy(self, shard, key="user"):
        """Start a worker with new code, and stop all but the one before it."""
        names._named.clear()
        self.now += 0.001
        options = {"key": key, "shard": shard}
        self.rule = self._make_rule(name="rate", **options)
        two = Concurrency(2, name="two", **options)
        spec = make_plan("send", self.rule, two, **self._task_options)
        main = Session(self.stores.main, LEASE, 25)
        worker = SimpleNamespace(spec=spec, manifest=Manifest("app", ["q"], [spec]), rule=self.rule)
        worker.sessions, worker.closed = {"": main}, set()
        self.workers.append(worker)
        self.follow_map(worker)
        self.poll(worker, "", 0)
        while len(self.workers) > 2:
            self.stop(self.workers[0])

    def follow_map(self, worker):
        found = self.stores.register({"send": worker.spec.rules})
        worker.spec.home = found.home_for(worker.spec.rules)
        for partition in found.partitions():
            housekeeping.set_gates(self.stores, partition, found.rules)

    def stop(self, worker):
        for run in [run for run in self.running if run.worker is worker]:
            self.finish(run)
        self.workers.remove(worker)
        for session in worker.sessions.values():
            session.leave()

    def poll(self, worker, partition, slots, arrivals=(), released=()):
        if partition not in worker.sessions:
            store, main = self.stores[partition], worker.sessions[""]
            worker.sessions[partition] = Session(store, LEASE, 25, main=main)
        session = worker.sessions[partition]
        session.declare(worker.manifest)
        answer = session.poll(Report(released=list(released)), list(arrivals), slots)
        assert not any([answer.lost, answer.discards])
        worker.closed.update(answer.closed)
        for job in answer.claims:
            use = [self.now, float("inf"), 1]
            self.started.append(job.task_id)
            self.uses[self.sent[job.task_id]].append(use)
            self.running.append(SimpleNamespace(worker=worker, at=partition, job=job, use=use))

    def finish(self, run):
        self.running.remove(run)
        run.use[1] = self.now
        self.poll(run.worker, run.at, 0, released=[Release(run.job.token, "succeeded")])

    def send(self, key, worker=None):
        worker, task_id = worker or self.workers[-1], f"j{next(self._numbers):04}"
        self.sent[task_id], self.now = key, self.now + 1e-5
        placement = worker.spec.place("q", 0, (), {"user": key, "team": f"{key}s"}, {})
        self.poll(worker, placement.partition, 0, [NewJob(task_id, key.encode(), placement)])

    def acquire(self, worker, key):
        """Return whether a caller with this worker's code gets a permit of the rate."""
        demands = find_demands([("rate", worker.rule)], {"user": key}, {})
        router = Router(self.stores, 30)
        caller = Caller(router.for_caller(demands), demands, 30)
        for _ in range(2):
            try:
                caller.ask(0, 0)
            except Relocated:
                caller.store = router.after_closed(demands, caller.store)
            except RateLimited:
                return False
            else:
                self.uses[key].append([self.now, self.now, 1])
                return True
        return False

    def refile(self, worker, partition):
        def place(job):
            arguments = {"user": job.message.decode(), "team": f"{job.message.decode()}s"}
            return worker.spec.place(job.queue, job.priority, (), arguments, {})

        self.follow_map(worker)
        source, name = self.stores[partition], worker.sessions[""].id
        Refiler(self.stores, source, name, worker.manifest, place, closed=worker.closed).step()

    def migrating(self):
        """Yield between the steps of one run of `migrate`, with the newest worker's code."""
        spec, stores = self.workers[-1].spec, Stores(self.stores.main)
        wishes = {name: home_of(spec_of(rule).limit.shard) for name, rule in spec.rules}
        for move in moves.unfinished(stores.register()):
            yield from moves.finish(stores, move, {"send": spec})
        for move in plan(stores, {"send": spec}, wishes):
            moves.begin(stores, move)
            yield
            yield from moves.finish(stores, move, {"send": spec})

    def migrate_a_little(self):
        """Up to two runs are under way at once."""
        if len(self.movers) < 2:
            self.movers.append(self.migrating())
        mover = self.movers.pop(self.random.randrange(len(self.movers)))
        for _ in mover:
            return self.movers.append(mover)

    def retire_unused(self):
        for home in self.stores.register().unused:
            housekeeping.retire(self.stores, home)

    @property
    def is_moving(self):
        found = self.stores.register()
        return any(map(found.is_moving, found.rules))

    def sweep(self, slots):
        for worker, partition in itertools.product(self.workers, self.stores.map.partitions()):
            self.poll(worker, partition, slots)
            self.refile(worker, partition)
        for run in list(self.running):
            self.finish(run)

    def migrate(self):
        """Run `migrate` to its end, with no job started."""
        for _ in self.migrating():
            self.now += 0.1
            for run in list(self.running):
                self.finish(run)
        for worker in self.workers:
            self.follow_map(worker)

    def step(self, is_orderly):
        """Unless it `is_orderly`, workers go on sending by a map that is out of date."""
        random = self.random
        worker, key = random.choice(self.workers), random.choice(KEYS)
        partition, roll = random.choice(self.stores.map.partitions()), random.random()
        self.now += random.choice([0, 0.01, 0.1, 0.4])
        if roll < 0.25:
            if is_orderly:
                self.follow_map(worker)
            self.send(key, worker)
        elif roll < 0.55:
            self.poll(worker, partition, random.randint(0, 3))
        elif roll < 0.65 and self.running:
            self.finish(random.choice(self.running))
        elif roll < 0.7:
            self.acquire(worker, key)
        elif roll < 0.96:
            self.calls_left = random.choice([-1, -1, random.randint(1, 25)])
            with suppress(Crash):
                self.refile(worker, partition) if roll < 0.8 else self.migrate_a_little()
            self.calls_left = -1
        elif roll < 0.97 and len(self.workers) > 1:
            self.stop(self.workers[-1])
        else:
            self.deploy(random.choice(SHARDS))

    def drain(self):
        self.migrate()
        for _ in range(500):
            if len(self.started) >= len(self.sent) and not (self.running or self.is_moving):
                return
            self.now += 0.5
            self.sweep(8)
        raise AssertionError(f"{set(self.sent) - set(self.started)} never started.")

    def retire_old_shards(self):
        """Leave only the newest worker, until the shards that it does not use are forgotten."""
        while len(self.workers) > 1:
            self.stop(self.workers[0])
        self.migrate()
        self.now += 61
        self.retire_unused()
        [worker], kept = self.workers, self.stores.register().partitions()
        for partition in set(worker.sessions) - set(kept):
            worker.sessions.pop(partition).leave()
            housekeeping.clear(self.stores[partition])

    def violations(self):
        limits = spec_of(self.rule).limit, spec_of(Concurrency(2)).limit
        for key, uses in self.uses.items():
            for count in range(1, len(uses) + 1):
                history = [tuple(each) for each in uses[:count]]
                jobs = [each for each in history if each[1] > each[0]]
                if is_over(limits[0], history, EPOCH) or (jobs and is_over(limits[1], jobs, EPOCH)):
                    yield key, history[-1]

    def faults(self):
        stores = map(self.stores.__getitem__, self.stores.map.partitions())
        return [fault for store in stores for fault in integrity.check(store)]

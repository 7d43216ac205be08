"""A random run of a fleet: jobs with every option, deploys, rollbacks, controls and deaths."""

import random
from contextlib import closing, suppress
from math import inf

from tests.store.loads import KINDS, make_rule
from tests.support.world import Worker, World, make_plan
from throttle import (
    AnyOf,
    Batch,
    Concurrency,
    Host,
    InvalidJob,
    InvalidRule,
    LeakyBucket,
    RateLimited,
    TokenBucket,
    Unique,
    UnknownRule,
)
from throttle.rules import names
from throttle.rules.quotas import Quota
from throttle.store.admin import controls
from throttle.store.admin.reports import catalogue, workers
from throttle.store.permits import follow_job, regrant_job, renew
from throttle.store.poll import Pause
from throttle.store.producers import Place, hold_jobs
from throttle.store.spends import Lease, save_checkpoint
from throttle.store.wire.failures import Failure

RULES = ["r0", "r1", "r2", "r3"]
TASKS = "abc"
QUEUES = ["q", "other"]
LEASE = 30
REJECTED = Failure("rejected", "No")


def random_rule(dice, name, pool):
    kind, key = dice.choice(KINDS), dice.choice([None, None, "bot", "user", "user", Host(), pool])
    choices = [{}, {}, {"enforce": False}, {"max_waiting": 20}]
    choices += [
        {"max_waiting": 5, "overflow": "drop-oldest"},
        {"during": {"*/2 * * * *": "paused"}},
    ]
    if kind in (LeakyBucket, TokenBucket, Concurrency):
        choices += [{"adapt": True}, {"warm_up": 5}]
    if kind is not LeakyBucket:
        choices.append({"reserve": 1})
    if key == "user":
        choices += [{"sized_by": "count" if kind is Concurrency else "rate"}] * 2
    options = dice.choice(choices) | dice.choice(choices)
    shape = kind, dice.randint(4, 7), dice.choice([1, 2, 5]), key, dice.choice([1, "cost"])
    return make_rule(name, *shape, **options)


def random_version(dice):
    """Rules keep their names from version to version, whatever becomes of their kinds and keys."""
    names._named.clear()
    pool = AnyOf(*dice.sample(range(4), 3), in_order=dice.random() < 0.3)
    rules, plans = {name: random_rule(dice, name, pool) for name in RULES}, {}
    for task in TASKS:
        options = dice.choice([{}, {"fair_by": "group"}, {"fair_by": "group", "weight": "weight"}])
        options |= dice.choice(
            [
                {},
                {},
                {"unique": "id"},
                {"unique": Unique("id", quiet=1, within=3)},
                {"unique": Unique("id", keep="first")},
                {"unique": Unique("id", until="finished")},
            ]
        )
        options |= dice.choice([{}, {}, {}, {"batch": Batch(5)}, {"batch": Batch(4, within=1)}])
        own = [rules[name] for name in dice.sample(RULES, dice.choice([0, 1, 1, 2, 2, 3]))]
        plans[task] = make_plan(task, *own, **(options if own else {}))
    return rules, plans


class Story(World):
    """`step` does one random thing. `end` lets all that is left run."""

    def __init__(self, url, seed, most_jobs=400):
        self.dice, self.most_jobs = random.Random(seed), most_jobs
        self.versions = [random_version(self.dice) for _ in range(3)]
        self.is_ending, self.taken_out = False, set()
        super().__init__(url, *self._workers(0), max_deliveries=1000)

    def _workers(self, version):
        dice = self.dice
        return [
            Worker(
                queue,
                self.versions[version][1],
                slots=dice.choice([2, 5, 100]),
                lease=LEASE,
                latency=dice.choice([0, 0.002]),
                ahead=dice.choice([0, 0.02]),
                host=dice.choice("xy"),
            )
            for queue in QUEUES
        ]

    def _make(self, task, via, **fields):
        """Every third message is large enough to be stored apart."""
        job, new = super()._make(task, via, **fields)
        new.message += b" " * (0 if len(self.jobs) % 3 else 2000)
        return job, new

    def _live(self):
        return [worker for worker in self.workers if self.is_alive(worker)]

    def _start(self, job, delay=0):
        super()._start(job, delay)
        job.outcome, token, worker = None, job.token, job.worker
        if job is not job.call[0]:  # The first job of a batch ends them all.
            return
        self.at(
            self.now + delay + self.dice.choice([0, 0.1, 1.5]),
            lambda: (job.token, job.worker) == (token, worker) and self._end_job(job),
        )

    def _end_job(self, job):
        if not self.is_alive(job.worker):
            return
        dice, owner = self.dice, job.worker.session.id
        roll = 1 if self.is_ending else dice.random()
        if roll < 0.05:
            self.settle(job, dice.choice(RULES), dice.choice([0, 1, 2]))
        elif roll < 0.1:
            follow_job(
                self.store, owner, job.token, dice.choice(RULES), [Quota(dice.randrange(3), 2)]
            )
        elif roll < 0.15:
            regrant_job(self.store, owner, job.token, job.task)
        elif roll < 0.2 and len(job.call) == 1:
            save_checkpoint(self.store, Lease(owner, job.token), "1" * dice.choice([1, 2000]))
        pause = Pause(0.5, is_guess=dice.random() < 0.5, keep_place=dice.random() < 0.7)
        ends = [("unused",), ("rejected",), ("deferred", pause), ("failed", None, RULES, REJECTED)]
        saved = dice.choice([None, "2"]) if len(job.call) == 1 else None  # `spend` sends it back.
        ends.append(("deferred", Pause(0, [], checkpoint=saved, costs={dice.choice(RULES): 2})))
        end = dice.choice(ends) if roll < 0.25 else ("succeeded",)
        outcomes = [end[0]] * len(job.call)
        is_split = len(outcomes) > 1 and 0.25 <= roll < 0.5
        if is_split:
            outcomes[:-1] = dice.choices(["failed", "rejected", "unused"], k=len(outcomes) - 1)
        for each, outcome in zip(job.call, outcomes, strict=True):
            each.outcome = outcome
        if is_split:
            self.finish_each(job, outcomes, keeper=len(outcomes))
        else:
            self.finish(job, *end)

    def _arguments(self):
        dice = self.dice
        user = dice.choice([0, 1, 2, dice.randrange(200)])
        return {
            "user": user,
            "rate": dice.choice(["5/s", "9/2s", None, "unlimited"]),
            "count": dice.choice([4, 9, None]),
            "group": dice.randrange(3),
            "weight": dice.choice([1, 3]),
            "id": dice.randrange(20),
            "cost": dice.choice([1, 1, 2, 3, 0.5, 0]),
        }

    def _jobs(self, queue):
        dice = self.dice
        extras = [{}] * 6 + [{"eta": self.now + 3}, {"expires": self.now + 2}, {"tags": ["t"]}]
        extras += [{"refusable": False}, {"task_id": "twin"}]
        extras += [{"sent": self.now + dice.uniform(-5, 1), "machine": name} for name in "aab"]
        count = min(dice.choice([1, 1, 3, 10, 70]), max(1, self.most_jobs - len(self.jobs)))
        common = {"queue": queue, "duration": inf}
        return [
            self._arguments() | dice.choice(extras) | common | {"priority": dice.randrange(2)}
            for _ in range(count)
        ]

    def step(self):
        steps = [self.arrive] * 6 + [self.wait] * 4 + [self.steer] * 3 + [self.call] * 2
        steps += [
            self.burst,
            self.deploy,
            self.retire,
            self.remove,
            self.move,
            self.look,
            self.replay,
        ]
        with suppress(UnknownRule, InvalidRule):
            self.dice.choice(steps)()

    def arrive(self):
        via = self.dice.choice(self._live())
        self.send_each(self.dice.choice(TASKS), self._jobs(via.queue), via)

    def burst(self):
        via, task = self.dice.choice(self._live()), self.dice.choice(TASKS)
        if via.plans[task].throttled:
            made = [self._make(task, via, **fields) for fields in self._jobs(via.queue)[:32]]
            taken, _, merged = hold_jobs(self.store, [via.plans[task]], [n for _, n in made], True)
            self.taken_out |= {job for n, (job, _) in enumerate(made) if n >= taken or n in merged}
            place = Place(self.store, f"place{self.dice.random()}")
            place.ask(via.plans[task], made[0][1], True)
            place.cancel()
            self.wake()

    def wait(self):
        self.run(self.dice.choice([0, 0.01, 0.3, 2, 10]))

    def deploy(self):
        if len(self._live()) < 6:
            for worker in self._workers(self.dice.randrange(3)):
                self.add(worker)

    def retire(self):
        """A worker dies, or closes while it takes in one more job."""
        worker = self.dice.choice(self._live())
        if sum(other.queue == worker.queue for other in self._live()) == 1:
            return
        if self.dice.random() < 0.4:
            worker.dies_at = self.now
            return
        worker.session.declare(None)
        self.poll(worker)
        self.send_each(self.dice.choice(TASKS), self._jobs(worker.queue)[:1], worker)
        self.stop(worker)

    def steer(self):
        dice = self.dice
        rule, key = dice.choice(RULES), dice.choice([{}, {}, {"key": 0}])
        name, *args = dice.choice(
            [
                ("pause", dice.choice([rule, dice.choice(TASKS)])),
                ("resume", rule),
                ("override", rule, dice.choice(["1/s", "20/s", "3/5s", 2, 9])),
                ("clear_override", rule),
                ("set_limit", rule, dice.choice(["2/s", 3, "unlimited", None])),
                ("reset", rule),
                ("enforce", rule, dice.random() < 0.5),
            ]
        )
        timed = {"duration": dice.choice([1, 20])} if name in ("pause", "override") else {}
        if name in ("resume", "clear_override") and not key:
            key = {"keys": True}
        if name == "set_limit" and not key:
            return
        self.control(name, *args, **(key if name != "enforce" else {}), **timed)

    def call(self):
        dice = self.dice
        rule = dice.choice(self._versions_live())[0][dice.choice(RULES)]
        arguments = {"bot": 0, **self._arguments()}
        with suppress(RateLimited, InvalidJob):
            caller = self.caller(rule, lease=LEASE, urgent=dice.random() < 0.3, **arguments)
            if caller.ask(dice.choice([0, 5]), 0.25) is not None:
                caller.give_up()
            elif dice.random() < 0.8:  # The others die.
                renew(self.store, [caller.id] if caller.leased else [], LEASE)
                caller.settle(rule.name, 1)
                caller.follow(rule.name, [Quota(5, 1)])
                caller.finish(dice.choice([None, Pause(0.5)]))
        self.wake()

    def _versions_live(self):
        return [each for each in self.versions if any(w.plans is each[1] for w in self._live())]

    def remove(self):
        dice = self.dice
        if dice.random() < 0.3:
            self.control("purge", dice.choice(RULES), key=0)
        elif self.jobs:
            ids = [dice.choice(list(self.jobs.values())).id]
            list(controls.revoke(self.store, ids, dice.choice([[], ["t"]])))
            self.wake()

    def move(self):
        """As `requeue` does when the broker refuses the jobs."""
        with closing(controls.Mover(self.store, LEASE, self.max_deliveries)) as mover:
            batches = [mover.take(controls.Part(lane.id)) for lane in catalogue(self.store).lanes]
            for each in [*batches[:2], mover.take_discarded("q", "a")]:
                mover.release(next(each, []), "unused")
        self.wake()

    def replay(self):
        action = self.dice.choice(["replay", "replay", "forget"])
        self.control(action, self.dice.choice(TASKS))
        self.throttler.failed(self.dice.choice(RULES), key=0)

    def look(self):
        throttler, rule = self.throttler, self.dice.choice(RULES)
        throttler.status(), throttler.queues(), throttler.changes(), workers(self.store)
        throttler.explain(self.dice.choice(["twin", *self.jobs]))
        throttler.jobs(rule), throttler.keys(rule), throttler.forecast(rule)

    def unfinished(self):
        return [
            job
            for job in self.jobs.values()
            if getattr(job, "outcome", None) not in ("succeeded", "failed")
            and not job.discard
            and job not in self.taken_out
        ]

    def notices_of_repair(self):
        return [notice for notice in self.notices if "rebuilt" in notice]

    def _finish_deploy(self):
        old = self._live()
        for worker in self._workers(0):
            self.add(worker)
        for worker in old:
            self.stop(worker)

    def end(self):
        self.is_ending = True
        for turn in range(60):
            if turn == 30:  # A job may be too costly for as long as the workers disagree.
                self._finish_deploy()
                for status in self.throttler.status():  # Or for as long as a set limit lasts.
                    if status.set_limits:
                        self.control("set_limit", status.name, None, key=0)
            self.run(2 * LEASE)
            if not any(each.held or each.running for each in self.throttler.status()):
                break
        self.run(2 * LEASE)
        self.throttler.forget()

"""Plays a scenario against the real store on the passed-in clock, and records its history."""

import itertools
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from random import Random

from tests.promises.declarations import SECOND_RULE, make_rule, make_tasks, rate_of
from tests.promises.history import Event, History
from tests.promises.scenarios import CLOCK_OFFSET, GIVE_UP_AFTER, HOSTS, POOL, RUN_TIME
from tests.support.world import EPOCH, Worker, World
from throttle import RateLimited
from throttle.rules.demands import with_key
from throttle.store.permits import Caller
from throttle.store.poll import Pause
from throttle.store.spends import Lease, share_of
from throttle.store.wire.failures import Failure
from throttle.testing.fleet import LONG_LEASE

RETRY_AFTER, REPLAY_AFTER = 6, 3
TURNS = 3  # That a job with checkpoints takes.
LONGEST = 900  # With nothing happening for so long, the jobs that are left will never start.


class Player(World):
    def __init__(self, url, scenario):
        self.scenario, self.rng, self.history = scenario, Random(scenario.seed), History()
        self.run_time = RUN_TIME if scenario.code.limit.kind == "Concurrency" else 0.25
        self.code = scenario.code  # The newest that is live.
        self.versions, self.names, self.stopping = {}, {}, set()
        self.messages, self.unfinished = {}, set(scenario.messages)
        self.running = []
        self.worker_numbers = itertools.count(1)
        super().__init__(url, self.make_worker(self.code, 0), epoch=EPOCH + CLOCK_OFFSET)
        for index in range(1, scenario.workers):
            self.add(self.make_worker(self.code, index))

    def play(self):
        for message in self.scenario.messages:
            action = self.call if message.is_caller else self.deliver
            self.at(message.sent + message.transit, partial(action, message))
        for control in self.scenario.controls:
            self.at(control.at, partial(self.steer, control))
            if not control.is_timed:
                self.at(control.until, partial(self.lift, control))
        if self.scenario.new_code:
            self.plan_deploy()
        while self.unfinished and self.now < self.history.events[-1].time + LONGEST:
            self.run(10)
        self.history.end, self.history.damage = self.now, self.faults()
        if keys := list(self.store.client.scan_iter(f"{self.store.prefix}*", 1000)):
            self.store.client.delete(*keys)
        return self.history

    def note(self, what, subject, detail=None):
        self.history.events.append(Event(self.now, what, subject, detail))

    # Workers and deploys

    def tasks_of(self, code):
        return make_tasks(code)

    def make_worker(self, code, index):
        worker = Worker(plans=self.tasks_of(code), host=HOSTS[index % 2])
        self.versions[worker] = code
        self.names[worker] = f"w{next(self.worker_numbers)}@{worker.host}"
        return worker

    def add(self, worker):
        code = self.versions[worker]
        if code not in [self.versions[each] for each in self.workers]:
            self.code = code
        self.note("joins", self.names[worker], code)
        super().add(worker)
        self.wake()

    def start_workers(self, code):
        for index in range(self.scenario.workers):
            self.add(self.make_worker(code, index))

    def stop_workers(self, code):
        """Shut them down warmly."""
        for worker in [each for each in self.workers if self.versions[each] == code]:
            self.note("drains", self.names[worker])
            self.stopping.add(worker)
            worker.slots = 0
            self.leave_if_idle(worker)

    def release(self, worker, release):
        super().release(worker, release)
        if worker in self.stopping:
            worker.slots = 0

    def leave_if_idle(self, worker):
        if worker in self.stopping and worker not in self.running:
            self.poll(worker)
            self.note("leaves", self.names[worker])
            self.stop(worker)
            live = [self.versions[each] for each in self.workers]
            if live and self.code not in live:
                self.code = live[0]

    def plan_deploy(self):
        old, new = self.scenario.code, self.scenario.new_code
        start, stop = self.start_workers, self.stop_workers
        steps = {
            "stop first": [(0, stop, old), (self.run_time + 0.25, start, new)],
            "rolling": [(0, start, new), (8, stop, old)],
            "rollback": [(0, start, new), (12, stop, new)],
            "late rollback": [(0, start, new), (2, stop, old), (16, start, old), (18, stop, new)],
            "disagree": [(0, start, new)],
        }
        for delay, action, code in steps[self.scenario.manner]:
            self.at(self.scenario.deploy_at + 0.5 + delay, partial(action, code))

    # Controls

    def target_of(self, control):
        others = SECOND_RULE, "send:rate_limit"
        rules = [each.name for each in self.throttler.status("send") if each.name not in others]
        key = {"key": self.code.key_of(control.user)} if control.user else {}
        key |= {"key": control.pool_key} if control.pool_key else {}
        return control.task or rules[0], key

    def steer(self, control):
        target, options = self.target_of(control)
        if control.is_timed:
            options["duration"] = control.until - control.at
        self.note("steers", control)
        if control.action == "pause":
            self.control("pause", target, **options)
        elif control.action in ("override", "set_limit"):
            limit = self.code.limit.resized(control.count)
            if self.status(target).kind == "TokenBucket":  # In a deploy it may be the old kind.
                options["burst"] = limit.burst
            self.control(control.action, target, rate_of(limit), **options)
        else:
            self.control("enforce", target, not self.code.enforce)

    def lift(self, control):
        target, options = self.target_of(control)
        self.note("lifts", control)
        if control.action == "switch":
            self.control("enforce", target, self.code.enforce)
        elif control.action == "set_limit":
            for key in control.user, control.user.lower():  # A deploy may have changed its key.
                self.control("set_limit", target, None, key=key)
        else:
            undo = {"pause": "resume", "override": "clear_override"}[control.action]
            self.control(undo, target, **options)

    # Jobs

    def fields_of(self, message):
        names = ("user", "record", "cost", "plan", "priority", "sent", "is_retry", "may_merge")
        fields = {name: getattr(message, name) for name in names}
        fields |= {"task_id": message.id, "refusable": not message.is_retry}
        return fields | ({"eta": message.eta} if message.eta else {})

    def deliver(self, message):
        consumers = [each for each in self.workers if each not in self.stopping]
        if not consumers:
            self.at(self.now + 1, partial(self.deliver, message))
            return
        worker = self.rng.choice(consumers)
        self.messages[message.id] = message
        self.note("arrives", message, f"at {self.names[worker]}")
        [job] = self.send_each(message.task, [self.fields_of(message)], via=worker)
        if job.discard and message in self.unfinished:
            self.note_discard(message, job.discard)

    def on_discard(self, stored):
        self.note_discard(self.messages[self._find(stored).id], stored.discard)

    def note_discard(self, message, discard):
        self.note("discarded", message, discard.reason)
        self.unfinished.discard(message)

    def on_claim(self, worker, claim):
        job, *_ = call = [self._find(each) for each in claim.each()]
        job.where = next((key for key in claim.keys.values() if key in POOL), worker.host)
        self.running.append(worker)
        if self.versions[worker].batch:
            self.note("gathers", self.messages[job.id], [each.id for each in call])
        for each in call:
            each.worker, each.token, each.call = worker, claim.token, call
            each.starts.append(self.now)
            self.note("starts", self.messages[each.id], job.where)
        if self.messages[job.id].outcome == "pages":
            assert int(job.checkpoint or 0) == len(job.starts) - 1
            self.at(self.now + self.run_time / 2, partial(self.spend, job))
        self.at(self.now + self.run_time, partial(self.end, job))

    def spend(self, job):
        """It does not wait. The model knows a caller only under the rule of the one live code."""
        message, live = self.messages[job.id], {*map(self.versions.get, self.workers)}
        if self.code.limit.kind == "Concurrency" or live != {self.code}:
            return
        arguments = {"user": message.user, "cost": message.cost, "plan": message.plan}
        demands, _ = job.worker.plans[message.task].throttled.examine((), arguments, {})
        caller = Caller(
            self.store, with_key(demands[:1], job.where), LONG_LEASE, host=job.worker.host
        )
        first_call = Caller(self.store, demands[:1], LONG_LEASE)
        lease = Lease(job.worker.session.id, job.token)
        first_call.grant = share_of(self.store, lease, [demands[0].name])
        if first_call.grant:
            first_call.finish()  # To spend again is to say that the call before has succeeded.
        caller.keep_sizes()
        with suppress(RateLimited):
            caller.ask(0, 0)
            spend = replace(message, id=f"{message.id}s", is_caller=True)
            self.note("starts", spend, job.where)
            self.note("ends", spend)
        self.wake()

    def end(self, job):
        message, worker = self.messages[job.id], job.worker
        self.running.remove(worker)
        messages = {each: self.messages[each.id] for each in job.call}
        for each in messages.values():
            self.note("ends", each)
        if pause := self.pause_of(messages):
            for each in messages.values():
                self.note("returns", each, (job.where, pause.seconds))
            self.finish(job, "deferred", pause)
        elif message.outcome == "pages" and len(job.starts) < TURNS:
            self.note("gives_way", message)
            self.finish(job, "deferred", Pause(0, [], checkpoint=str(len(job.starts))))
        elif message.outcome == "rejected" and len(messages) == 1:
            self.finish(job, "failed", failure=Failure("rejected", "No"))
            self.at(self.now + REPLAY_AFTER, partial(self.replay, message))
        else:
            outcomes = [self.outcome_of(each) for each in messages.values()]
            if len(set(outcomes)) == 1:
                self.finish(job, outcomes[0])
            else:
                self.finish_each(job, outcomes, keeper=outcomes.index("succeeded") + 1)
        self.leave_if_idle(worker)

    def pause_of(self, messages):
        """Return the RetryAfter that a call raises, if any."""
        if any(each.outcome == "never succeeds" for each in messages.values()):
            return Pause(GIVE_UP_AFTER / 2, give_up_after=GIVE_UP_AFTER)
        if any(its.outcome == "RetryAfter" and len(x.starts) == 1 for x, its in messages.items()):
            return Pause(RETRY_AFTER)

    def replay(self, message):
        """Like a retry, it is neither refused nor merged."""
        again = replace(message, eta=None, outcome="succeeds", is_retry=True)
        self.unfinished ^= {message, again}
        self.messages[message.id] = again
        self.note("is_replayed", again)
        assert self.throttler.replay(task_ids=[message.id]) == 1
        self.wake()

    def outcome_of(self, message):
        """A job that is retried has sent its retry by the time that it ends."""
        self.unfinished.discard(message)
        if message.outcome != "retries" or message.is_retry:
            return "succeeded"
        retry = replace(message, id=f"{message.id}r", is_retry=True, eta=round(self.now + 2, 6))
        self.unfinished.add(retry)
        self.deliver(retry)
        return "retried"

    # Callers of acquire

    def call(self, message, caller=None, code=None):
        """A caller that waits is restarted when the code changes, as its process would be."""
        if code != self.code:
            if caller:
                caller.give_up()
            arguments = {"user": message.user, "cost": message.cost, "plan": message.plan}
            caller = self.caller(make_rule(self.code), urgent=message.is_urgent, **arguments)
            self.note("asks", message)
        wait = caller.ask(inf, 0.25)
        if wait is None:
            self.note("starts", message, caller.chosen or HOSTS[0])
            self.at(self.now + self.run_time, partial(self.end_call, message, caller))
        else:
            self.at(self.now + wait + 0.005, partial(self.call, message, caller, self.code))
        self.wake()

    def end_call(self, message, caller):
        self.note("ends", message)
        self.unfinished.discard(message)
        caller.finish()
        self.wake()

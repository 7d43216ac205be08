"""What the manual says is in force at each moment of a history. It knows nothing of the store.

Where the manual leaves something open, the model says so, and the checks then assume nothing.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from math import inf

from tests.promises.meters import Meter
from tests.promises.scenarios import (
    GIVE_UP_AFTER,
    HOSTS,
    POOL,
    RATE_LIMIT,
    SCHEDULED,
    SECOND_LIMIT,
    USERS,
    Limit,
    Message,
)

UNLIMITED, OPEN = "unlimited", "left open"


@dataclass(eq=False)
class Held:
    """A job that waits. One that stands for repeats has the position of the first of them."""

    message: Message
    position: float
    first_arrival: float
    last_arrival: float
    has_repeats: bool = False
    has_returned: bool = False
    has_begun: bool = False  # It has returned, or is a retry.


@dataclass(eq=False)
class Standing:
    """A control that has not ended, or the pause of a RetryAfter."""

    action: str
    until: float
    user: str | None = None
    host: str | None = None
    task: str | None = None
    limit: Limit | None = None
    is_sure: bool = True

    def covers(self, user, host=None, task=None):
        return self.user in (None, user) and self.host in (None, host) and self.task in (None, task)


def shape(limit):
    return limit.kind.replace("SlidingWindow", "SlidingLog"), limit.period


def rule_name(code):
    return code.name or (code.limit.kind, code.limit.period)


def lowest(one, other):
    """While workers disagree, the lower rate and the lower burst hold."""
    if shape(one) == shape(other):
        burst = one.burst and min(one.burst, other.burst)
        return replace(one, count=min(one.count, other.count), burst=burst)
    # Either's kind may be used, and twice a FixedWindow's count can pass across a boundary.
    return Limit("TokenBucket", min(one.rate, other.rate), 1, 2 * min(one.size, other.size, 24))


class Model:
    def __init__(self, history, code):
        self.now, self.code, self.agreed = 0, code, code  # `code` is the newest that is live.
        self.workers, self.draining, self.versions = {}, set(), [code]
        self.held, self.running, self.started_at, self.standing = {}, {}, {}, {}
        self.in_progress = set()
        self.batch = []  # The jobs that are about to start together.
        self.positions = {}  # Those that jobs had when they started.
        self.newest = {}  # For each user: when its newest job was sent, and that job's plan.
        changes_by_itself = bool(code.plans or code.during or code.warm_up or code.adapt)
        changes_by_itself |= any(
            getattr(x.subject, "action", "") == "set_limit" for x in history.events
        )
        self.meters = defaultdict(lambda: Meter(forgives=changes_by_itself))
        self.second = Meter()
        self.second.change(SECOND_LIMIT)
        self.rate_limits = {task: Meter() for task in code.tasks if code.has_rate_limit}
        for meter in self.rate_limits.values():
            meter.change(RATE_LIMIT)
        self.first_returns = {}
        self.overloaded_at = -inf
        self.discards = {x.subject: x for x in history.events if x.what == "discarded"}

    # What is in force

    def limiters(self):
        """A user and a host that stand for each limiter of the rule."""
        if self.code.key in ("host", "pool"):
            return [(None, key) for key in (POOL if self.code.key == "pool" else HOSTS)]
        return [(user, None) for user in USERS] if self.code.key else [(None, None)]

    def meter(self, user, host):
        return self.meters[self.code.key_of(user, host)]

    def controls(self, action):
        return [x for x in self.standing.values() if x.action == action and self.now < x.until]

    @property
    def is_scheduled(self):
        return SCHEDULED[0] <= self.now < SCHEDULED[1]

    @property
    def is_shape_disputed(self):
        return len({shape(code.limit) for code in self.versions}) > 1

    def limit(self, user):
        """The ceiling: see "The limit in force" in docs/guides/downstream.md."""
        switches = self.controls("switch")
        if not all(each.is_sure for each in switches):
            return OPEN
        if self.code.enforce == bool(switches):
            return UNLIMITED
        overrides = [each for each in self.controls("override") if each.covers(user)]
        if overrides:
            strongest = max(overrides, key=lambda each: each.user is not None)
            return strongest.limit if strongest.is_sure else OPEN
        for each in self.controls("set_limit"):
            if each.covers(user):
                return each.limit if each.is_sure else OPEN
        if plan := self.code.plans and self.newest.get(user, (0, None))[1]:
            limit = self.code.limit.resized(dict(self.code.plans)[plan])
            return OPEN if self.is_shape_disputed else limit
        limits = [code.limit for code in self.versions]
        if self.code.anns_count and self.code.key_of(user) == self.code.key_of("Ann"):
            limits = [each.resized(self.code.anns_count) for each in limits]
        elif self.is_scheduled and self.code.during not in (None, "paused"):
            limits = [each.resized(self.code.during) for each in limits]
        return lowest(limits[0], limits[-1])

    def pauses(self, message, host):
        task = None if message.is_caller else message.task
        found = [each for each in self.controls("pause") if each.covers(message.user, host, task)]
        if self.is_scheduled and self.code.during == "paused":
            found.append(Standing("scheduled pause", SCHEDULED[1]))
        return found

    def hosts(self):
        """Those with a worker that takes jobs."""
        return {name.split("@")[1] for name in self.workers if name not in self.draining}

    def line(self, message):
        is_by_user = self.code.is_by_user or self.code.fair_by
        return message.task, message.priority, message.user if is_by_user else None

    def are_alike(self, one, other):
        is_alike = self.line(one) == self.line(other) and one.record == other.record
        return is_alike and one.record is not None

    def are_repeats(self, one, other):
        return self.are_alike(one, other) and one.may_merge and other.may_merge

    def holders(self, message):
        """The other jobs that have a singleton's value, but for those that it could merge with."""
        held = [
            x
            for x, job in self.held.items()
            if not job.message.may_merge and (x.is_retry or (x.eta or 0) <= self.now)
        ]
        others = [*self.in_progress, *held] if self.code.until == "finished" else []
        return [x for x in others if x is not message and self.are_alike(message, x)]

    def share_value(self, one, other):
        """Whether they are two jobs of a singleton with one value, in whatever lines."""
        if self.code.until != "finished" or one is other or one.is_caller or other.is_caller:
            return False
        return one.record is not None and (one.task, one.record) == (other.task, other.record)

    def locks_out(self, message):
        """The jobs that this one must wait for. If it has begun, those are the ones that run."""
        begun = [x for x, job in self.held.items() if job.has_begun and not self.is_discarded(x)]
        others = [*self.in_progress, *(() if message in begun else begun)]
        return [x for x in others if self.share_value(message, x)]

    def may_be_locked_out(self, message):
        """It may also have to let an earlier job with its value go first."""
        if self.code.until != "finished":
            return False
        position = self.held[message].position
        earlier = (x for x, job in self.held.items() if job.position <= position)
        return self.locks_out(message) or any(self.share_value(message, x) for x in earlier)

    def is_discarded(self, message):
        """A discard may be reported after other things that happen at the same moment."""
        return message in self.discards and self.discards[message].time <= self.now

    def is_overdue(self, message):
        """Whether `give_up_after` has passed since the job first came back."""
        return self.now >= self.first_returns.get(message, inf) + GIVE_UP_AFTER - 1e-6

    def waiting(self):
        """The messages that have waited at this moment, even if they have just started."""
        return [*self.held, *(x for x, time in self.started_at.items() if time == self.now)]

    def is_rider(self, message):
        """Whether it starts behind the first job of a batch, which was charged for all."""
        return message in self.batch[1:]

    def cost(self, message):
        return sum(each.cost for each in self.batch) if message in self.batch else message.cost

    def held_with(self, ids):
        return [message for each in ids for message in self.held if message.id == each]

    def is_due(self, job):
        code = self.code
        quiet_at = min(job.last_arrival + code.quiet, job.first_arrival + (code.within or inf))
        return self.now > max(job.message.eta or 0, quiet_at) + code.batch_within + 1e-5

    def ready(self, user, host):
        """The jobs that surely wait for nothing but their turn and this limiter."""
        limit = self.limit(user)
        if limit == OPEN or not self.hosts() or (host in HOSTS and host not in self.hosts()):
            return
        sizes = [inf if limit == UNLIMITED else limit.size]
        if self.is_shape_disputed:
            sizes = [min(sizes[0] / 2, *(code.limit.count / 2 for code in self.versions))]
        for message, job in self.held.items():
            is_meant = not self.code.is_by_user or message.user == user
            if not is_meant or self.is_discarded(message) or not self.is_due(job):
                continue
            if self.may_be_locked_out(message):
                continue
            if message.cost <= sizes[0] - self.code.reserve and not self.pauses(message, host):
                yield job

    # Events

    def advance(self, now):
        self.now = now
        for meter in [*self.meters.values(), self.second, *self.rate_limits.values()]:
            meter.advance(now)
        self.refresh()

    def take(self, event):
        getattr(self, event.what)(event.subject, event.detail)
        self.refresh()

    def refresh(self):
        for user, host in self.limiters():
            limit = self.limit(user)
            self.meter(user, host).change(limit if isinstance(limit, Limit) else None)

    def arrives(self, message, _):
        job = Held(message, message.eta or message.sent, self.now, self.now)
        job.has_begun = message.is_retry
        repeats = [each for each in self.held.values() if self.are_repeats(each.message, message)]
        merged = [x for x in [*repeats, job] if self.is_discarded(x.message)]
        merged = [x for x in merged if self.discards[x.message].detail == "merged"]
        self.held[message] = job
        for kept in [*repeats, job] if merged else ():
            kept.position = min(each.position for each in [kept, *merged])
            kept.first_arrival = min(each.first_arrival for each in [kept, *merged])
            kept.last_arrival, kept.has_repeats = self.now, True
        self.give_size(message, message.sent)

    def is_replayed(self, message, _):
        """It goes behind the jobs that wait, and is as old as ever for its key's size."""
        self.held[message] = Held(message, self.now, self.now, self.now)
        self.give_size(message, message.sent)

    def asks(self, message, _):
        self.give_size(message, self.now)

    def give_size(self, message, sent):
        if sent >= self.newest.get(message.user, (0, None))[0]:
            self.newest[message.user] = sent, message.plan

    def gathers(self, _, ids):
        self.batch = self.held_with(ids)

    def starts(self, message, host):
        if job := self.held.pop(message, None):
            self.positions[message] = job.position
        self.started_at[message] = self.now
        self.in_progress.add(message)
        meter = self.meter(message.user, host)
        if meter.limit:
            self.running[message] = meter
        if self.is_rider(message):
            return
        meter.charge(self.cost(message))
        if not message.is_caller:
            self.second.charge(1)
            if self.code.has_rate_limit:
                self.rate_limits[message.task].charge(1)

    def ends(self, message, _):
        self.running.pop(message, None)
        self.in_progress.discard(message)

    def discarded(self, message, _):
        self.held.pop(message, None)

    def gives_way(self, message, _):
        """The job goes back to the front of its line."""
        again = replace(message, is_retry=True)  # It merges with nothing.
        job = self.held[message] = Held(again, self.positions[message], self.now, self.now)
        job.has_returned = job.has_begun = True

    def returns(self, message, detail):
        """After RetryAfter, the job is at the front of its line, and its limiters are paused."""
        host, ends = detail[0], round(self.now + detail[1], 6)
        self.gives_way(message, None)
        again = self.held[message].message
        self.overloaded_at = self.now
        self.first_returns.setdefault(message, self.now)
        user = message.user if self.code.is_by_user else None
        host = host if self.code.key in ("host", "pool") else None
        self.standing[message] = Standing("pause", ends, user, host)
        if (self.code.has_second_rule or self.code.has_rate_limit) and self.code.key != "pool":
            self.standing[again] = Standing("pause", ends, is_sure=False)

    def steers(self, control, _):
        until = control.until if control.is_timed else inf
        limit = control.count and self.code.limit.resized(control.count)
        is_sure = not (limit and self.is_shape_disputed)
        self.standing[control] = Standing(
            control.action, until, control.user, control.pool_key, control.task, limit, is_sure
        )

    def lifts(self, control, _):
        self.standing.pop(control, None)
        if control.action == "pause":  # That may also end a pause from RetryAfter.
            for source, each in self.standing.items():
                if isinstance(source, Message) and each.user == control.user:
                    each.is_sure = False

    def joins(self, worker, code):
        self.workers[worker] = code
        self.follow_fleet()

    def drains(self, worker, _):
        self.draining.add(worker)

    def leaves(self, worker, _):
        del self.workers[worker]
        self.follow_fleet()

    def follow_fleet(self):
        """See "Deploys" in docs/guides/production.md."""
        was_disputed = self.is_shape_disputed
        self.versions = list(dict.fromkeys(self.workers.values())) or self.versions
        old, self.code = self.code, self.versions[-1]
        if was_disputed != self.is_shape_disputed:
            self.meters.clear()
        if old.key != self.code.key:
            self.change_keys()
        is_renamed = rule_name(old) != rule_name(self.code)
        has_other_keys = old.key != self.code.key or old.limit.kind != self.code.limit.kind
        for each in self.controls("override") + self.controls("switch"):
            if has_other_keys if each.user else is_renamed:
                each.is_sure = False
        for each in self.controls("set_limit"):
            each.is_sure = each.is_sure and not has_other_keys
        if len(self.versions) == 1:
            self.agree()

    def agree(self):
        old, self.agreed = self.agreed.limit, self.code
        new = self.code.limit
        if (old.kind, old.rate, old.burst) == (new.kind, new.rate, new.burst):
            return
        for each in self.controls("override"):
            if each.is_sure and not each.user:
                each.until = self.now

    def change_keys(self):
        """A new key starts with nothing spent, and has only what its held jobs bring along."""
        self.meters.clear()
        self.newest.clear()
        for message in self.held:
            self.give_size(message, message.sent)
        for each in self.controls("pause"):
            if each.user and not any(message.user == each.user for message in self.held):
                each.is_sure = False

"""The promises. Each check watches the model as a history is replayed, and yields what is wrong."""

from collections import Counter
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from tests.promises.history import Event
from tests.promises.meters import BUCKETS
from tests.promises.model import OPEN, UNLIMITED, Model
from tests.promises.scenarios import RATE_LIMIT, RUN_TIME, SECOND_LIMIT


class Breach(NamedTuple):
    promise: str
    time: float
    text: str

    def __str__(self):
        return f'"{self.promise}" is broken at {self.time:.3f} s: {self.text}'


class Check:
    """A method that is named after an event is called before the model takes that event.

    `ticks` is called every second, and `finishes` at the end.
    """

    def __init__(self, model, scenario, history):
        self.model, self.scenario, self.history = model, scenario, history


class Limits(Check):
    promise = "no limit is exceeded"

    def starts(self, message, host):
        model, cost = self.model, self.model.cost(message)
        if model.is_rider(message):
            return
        meter, reserve = model.meter(message.user, host), model.code.reserve
        reserve = 0 if message.is_urgent else reserve
        if meter.limit and meter.limit.kind == "Concurrency":
            spent = sum(each.cost for each, its in model.running.items() if its is meter)
            is_allowed = spent + cost <= meter.limit.count - reserve
        else:
            spent, is_allowed = meter.spent, not meter.limit or meter.allows(cost, reserve)
        if not is_allowed:
            yield (
                f"{message.id} started with a cost of {cost} under {meter.limit}, of which "
                f"{spent:.3g} was spent and {reserve} reserved"
            )
        if model.code.has_second_rule and not message.is_caller and not model.second.allows(1):
            yield f"{message.id} started though the second rule, {SECOND_LIMIT}, was spent"
        rate_limit = not message.is_caller and model.rate_limits.get(message.task)
        if rate_limit and not rate_limit.allows(1):
            yield f"{message.id} started though its task's rate_limit, {RATE_LIMIT}, was spent"


class Pauses(Check):
    promise = "no pause is passed"

    def starts(self, message, host):
        for pause in self.model.pauses(message, host):
            if pause.is_sure:
                whose = pause.user or pause.host or pause.task or "the rule"
                yield f"{message.id} started during a {pause.action} of {whose}"


class Losses(Check):
    promise = "no job is lost"

    def discarded(self, message, reason):
        model, code = self.model, self.model.code
        rivals = [x for x in model.waiting() if not code.is_by_user or x.user == message.user]
        is_full = code.max_waiting and len(rivals) > code.max_waiting
        is_refusable = is_full and not message.is_retry
        may_be = {
            "merged": code.keep,
            "refused": is_refusable,
            "exhausted": model.is_overdue(message),
        }
        if not may_be.get(reason):
            yield f"{message.id} was discarded as {reason}, with {len(rivals) - 1} others held"

    def finishes(self, *_):
        yield from (f"the store is damaged: {each}" for each in self.history.damage)


class GivingUp(Check):
    promise = "a job is given up in time"

    def returns(self, message, _):
        model = self.model
        is_due = message.outcome == "never succeeds" and model.is_overdue(message)
        if is_due and not model.is_discarded(message):
            yield f"{message.id} came back again, as it first did at {model.first_returns[message]}"


class Starvation(Check):
    promise = "no job starves"
    MOST_PASSED = 24  # Above one round of turns: two tasks, three users and a weight of 3.

    def __init__(self, *context):
        super().__init__(*context)
        self.passed = Counter()

    def starts(self, message, host):
        model = self.model
        if message.is_caller or model.is_rider(message):
            return
        own, ready = model.line(message), list(model.ready(message.user, host))
        self.passed[own] = 0
        for line in {
            model.line(x.message) for x in ready if x.message.priority == message.priority
        }:
            self.passed[line] += line != own
            if self.passed[line] > self.MOST_PASSED:
                yield f"the line {line} was passed over {self.passed[line]} times in a row"
        for job in passed_in_line(model, message, ready):
            if job.has_repeats:
                yield (
                    f"{job.message.id} lost the place that its record has had since "
                    f"{job.position:.3f} s, to {message.id}"
                )

    def finishes(self, *_):
        ended = {x.subject for x in self.history.events if x.what in ("starts", "discarded")}
        for message in [*self.model.held, *(x for x in self.scenario.messages if x not in ended)]:
            yield f"{message.id}, sent at {message.sent} s, never started"


def passed_in_line(model, message, ready):
    """A job that RetryAfter has sent back may go to the very front."""
    job, line = model.held.get(message), model.line(message)
    if not job or job.has_returned:
        return []
    return [x for x in ready if x.position < job.position and model.line(x.message) == line]


class Order(Check):
    promise = "a line starts in the order sent"

    def starts(self, message, host):
        if message.is_caller:
            return
        if message not in self.model.held:
            yield f"{message.id} started though it was not waiting"
            return
        if self.model.now < (message.eta or 0) - 1e-5:
            yield f"{message.id} started before its countdown had ended"
        for job in passed_in_line(self.model, message, self.model.ready(message.user, host)):
            if not job.has_repeats:
                yield f"{message.id} started before {job.message.id}, which was ahead of it"


class Repeats(Check):
    promise = "the newest repeat runs"

    def discarded(self, message, reason):
        """With keep="first" it is the oldest. Other checks see to it that the kept one runs."""
        model, is_last = self.model, self.model.code.keep == "last"
        repeats = [x for x in model.waiting() if x is not message and model.are_repeats(message, x)]
        if message.may_merge and model.holders(message):
            return
        # Repeats from two versions of the code cannot merge, and a singleton must not wait twice.
        if model.code.until == "finished" and len(model.versions) > 1 and repeats:
            return
        if reason == "merged" and not any((x.sent > message.sent) == is_last for x in repeats):
            side = "later" if is_last else "earlier"
            yield f"{message.id} was merged, though no repeat that was sent {side} was waiting"


class Singletons(Check):
    promise = "a singleton's repeat is skipped"

    def arrives(self, message, _):
        model, new_code = self.model, self.scenario.new_code
        has_same_keys = not new_code or new_code.key == self.scenario.code.key
        may_merge = any(model.are_repeats(message, job.message) for job in model.held.values())
        if message.may_merge and has_same_keys and not (may_merge or model.is_discarded(message)):
            yield from (f"{message.id} was let in beside {x.id}" for x in model.holders(message))


class Locks(Check):
    promise = "no two jobs of a singleton's value are under way at once"

    def starts(self, message, _):
        yield from (f"{message.id} started beside {x.id}" for x in self.model.locks_out(message))


class Batches(Check):
    promise = "a batch is of one line, and as large as it may be"

    def gathers(self, first, ids):
        model, code, batch = self.model, self.model.code, self.model.held_with(ids)
        if len(batch) > code.batch or len({model.line(each) for each in batch}) > 1:
            yield f"{', '.join(ids)} started as one batch"
        if len(batch) == code.batch or not self.has_room(first, batch):
            return
        for job in model.ready(first.user, None):
            if model.line(job.message) == model.line(first) and job.message.id not in ids:
                yield f"{job.message.id} was left out of the batch of {first.id}"
        held = [model.held[each] for each in batch]
        ends = min(job.first_arrival for job in held) + code.batch_within
        may_grow = len(model.held) < (code.max_waiting or inf)
        if may_grow and model.now < ends - 1e-5 and not any(job.has_returned for job in held):
            yield f"the batch of {first.id} started before it was full, and before {ends:.3f} s"

    def has_room(self, first, batch):
        """Whether one more job would surely have fitted. A deploy files jobs again in steps."""
        code, limit = self.model.code, self.model.limit(first.user)
        if limit == OPEN or code.adapt or code.warm_up or self.scenario.new_code:
            return False
        largest = max(each.cost for each in self.scenario.messages)
        size = inf if limit == UNLIMITED else limit.size - code.reserve
        return sum(each.cost for each in batch) + largest <= size


@dataclass
class Stretch:
    """A time in which a limiter has one limit and a backlog. It is measured from a start."""

    limit: object
    began: float
    measured_from: float = inf
    started: float = 0


class Throughput(Check):
    promise = "a backlog reaches its limit"
    SHARE, ADAPTIVE_SHARE = 0.9, 0.8
    LONGEST_DEBT = 40  # The largest burst, paid off at the lowest rate, and a period or two.

    def __init__(self, *context):
        super().__init__(*context)
        self.stretches = {}
        code = self.scenario.code
        self.climb = code.warm_up
        if code.adapt:  # It learns from outcomes, which are slow to come under Concurrency.
            self.climb = 20 * RUN_TIME if code.limit.kind == "Concurrency" else 60
        self.largest_cost = max(each.cost for each in self.scenario.messages) * (code.batch or 1)

    def follow(self):
        model, before, self.stretches = self.model, self.stretches, {}
        is_second_spent = model.code.has_second_rule and not model.second.allows(2)
        is_second_spent |= not all(each.allows(1) for each in model.rate_limits.values())
        # An adaptive limit stays wary after a RetryAfter, and the second rule loses its burst.
        is_lasting = model.code.adapt or model.code.has_second_rule
        is_overloaded = model.overloaded_at >= (0 if is_lasting else model.now)
        if is_second_spent or model.is_shape_disputed or is_overloaded:
            return
        for user, host in model.limiters():
            limit, meter = model.limit(user), model.meter(user, host)
            if limit != OPEN and any(model.ready(user, host)):
                is_same = meter in before and before[meter].limit == limit
                self.stretches[meter] = before[meter] if is_same else Stretch(limit, model.now)

    def starts(self, message, host):
        self.follow()
        model = self.model
        stretch = self.stretches.get(model.meter(message.user, host))
        if stretch and model.now >= stretch.began + self.climb:
            stretch.measured_from = min(stretch.measured_from, model.now)
            stretch.started += message.cost

    def arrives(self, *_):
        self.follow()
        return ()

    def ticks(self, *_):
        self.follow()
        now = self.model.now
        for stretch in self.stretches.values():
            limit, length = stretch.limit, now - stretch.measured_from
            if limit == UNLIMITED:
                if now - stretch.began > 1:
                    yield f"jobs have waited since {stretch.began:.3f} s under no limit"
            elif length < 0:
                if now - stretch.began > self.LONGEST_DEBT + self.climb:
                    yield f"no job has started under {limit} since {stretch.began:.3f} s"
            elif stretch.started < (least := self.least(limit, length)):
                yield (
                    f"{stretch.started:g} units started under {limit} in {length:.1f} s of "
                    f"backlog, where at least {least:.1f} were due"
                )

    def least(self, limit, length):
        code, count = self.model.code, limit.count
        if limit.kind not in BUCKETS:  # Whole jobs may not fill a window.
            count -= code.reserve + self.largest_cost - 1
        share = self.ADAPTIVE_SHARE if code.adapt else self.SHARE
        return share * count * (length / limit.period - 1) - self.largest_cost


CHECKS = (
    *(Limits, Pauses, Losses, GivingUp, Order),
    *(Starvation, Repeats, Singletons, Locks, Batches, Throughput),
)


def find_breaches(scenario, history):
    """Return the first breach of each promise."""
    model, found = Model(history, scenario.code), {}
    checks = [each(model, scenario, history) for each in CHECKS]
    ticks = [Event(second, "ticks", None) for second in range(int(history.end))]
    events = sorted([*history.events, *ticks], key=lambda event: event.time)
    for event in [*events, Event(history.end, "finishes", None)]:
        model.advance(event.time)
        for check in checks:
            if watch := getattr(check, event.what, None):
                for text in watch(event.subject, event.detail) or ():
                    found.setdefault(check.promise, Breach(check.promise, event.time, text))
        if event.subject:
            model.take(event)
    return list(found.values())

"""Judges a history by the rules' definitions alone."""

from collections import defaultdict
from dataclasses import replace

from throttle import Host
from throttle.rules.kinds import spec_of

SLACK = 1e-7


def is_over(limit, history, epoch):
    """Whether the last of these (start, end, cost) broke the limit."""
    now = history[-1][0]
    if limit.kind == "concurrency":
        return sum(cost for _, end, cost in history if end > now + SLACK) > limit.count
    if limit.kind == "fixed_window":
        window = (epoch + now + SLACK) // limit.period
        spent = [
            cost for start, _, cost in history if (epoch + start + SLACK) // limit.period == window
        ]
        return sum(spent) > limit.count
    if limit.kind.startswith("sliding"):
        return sum(c for start, _, c in history if start + limit.period > now + SLACK) > limit.count
    spent, size = 0, limit.burst or history[-1][2]
    for start, _, cost in reversed(history):
        spent += cost
        if spent > size + (now - start + 1e-6) * limit.count / limit.period:
            return True
    return False


def limiters_of(job, rules):
    for rule in rules:
        cost = job.arguments["cost"] if rule.cost == "cost" else rule.cost
        if cost and isinstance(rule.key, Host):
            yield rule, job.worker.host, cost
        elif cost:
            yield rule, job.arguments[rule.key] if rule.key else None, cost


def ceiling(rule, job):
    """`adapt` and `warm_up` only lower it. A key's jobs all carry one size."""
    limit = spec_of(rule).limit
    if rule.sized_by and (size := rule.sized_by(job.arguments["user"])):
        limit = limit.with_size(size)
    if limit.reserve and limit.burst:
        return replace(limit, burst=limit.burst - limit.reserve)
    return replace(limit, count=limit.count - limit.reserve) if limit.reserve else limit


def is_paused(rule, time):
    """The one schedule in use pauses the odd minutes."""
    return bool(spec_of(rule).limit.during) and (time + SLACK) // 60 % 2 == 1


def violations(starts, tasks, epoch):
    """`starts` has (job, start, end) in the order of starting."""
    histories = defaultdict(list)
    for job, start, end in starts:
        for rule, key, cost in limiters_of(job, tasks[job.task]):
            history = histories[rule.name, key]
            history.append((start, end, cost))
            if not spec_of(rule).limit.unenforced and is_over(ceiling(rule, job), history, epoch):
                yield f"{rule!r} is over at {start} for {job}"
            if is_paused(rule, epoch + start):
                yield f"{rule!r} is paused at {start} for {job}"

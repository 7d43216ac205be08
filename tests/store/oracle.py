"""Judges a history by the rules' definitions alone."""

from collections import defaultdict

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
        if cost:
            yield rule, job.arguments[rule.key] if rule.key else None, cost


def violations(starts, tasks, epoch):
    """`starts` has (job, start, end) in the order of starting."""
    histories = defaultdict(list)
    for job, start, end in starts:
        for rule, key, cost in limiters_of(job, tasks[job.task]):
            history = histories[rule.name, key]
            history.append((start, end, cost))
            if is_over(rule._limit, history, epoch):
                yield f"{rule!r} is over at {start} for {job}"

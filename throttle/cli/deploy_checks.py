"""`check`: what deploying this code would change in the live store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from throttle.cli.findings import Finding
from throttle.formatting import counted, number
from throttle.rules.declarations import throttled_tasks
from throttle.rules.limits import Limit
from throttle.shards.layout import Layout
from throttle.store.admin.changes import difference
from throttle.store.admin.controls import Part, count
from throttle.store.admin.keys import scan
from throttle.store.admin.limiters import spent
from throttle.store.admin.reports import Catalogue
from throttle.store.admin.snapshots import PauseStatus, RuleStatus
from throttle.store.partitions import describe_home
from throttle.store.wire.manifests import Manifest, Succession, successions
from throttle.store.wire.placement import TaskSpec
from throttle.store.wire.tokens import ALL, to_token

SHORTEST_QUOTA = 60  # Seconds. What a shorter period forgets is soon over anyway.
MOST_KEYS = 200
_RESUME = "Resume it first, or purge its jobs if they must not run."


def examine(
    app: Any, layout: Layout, stored: Catalogue, statuses: Sequence[RuleStatus]
) -> list[Finding]:
    own = throttled_tasks(app.tasks)
    manifest = Manifest("", [], (TaskSpec(name, own.get(name)) for name in app.tasks))
    changes = successions(layout.answering()[0], manifest)
    found = [
        Finding("deploy", "ok", f"A deploy would add the rule {name}, at {limit}.")
        for name, limit in manifest.limits.items()
        if name not in stored.limits
    ]
    for status in statuses:
        old, new = stored.limits.get(status.name), manifest.limits.get(status.name)
        if old and new and old != new:
            found += _changed(status, old, new)
        for change in changes:
            if old and change.rule == status.name:
                heir = manifest.limits.get(change.successor or "")
                found += _replaced(layout, status, change, old, heir)
                found += _lost_pauses(layout, stored, status, change, manifest)
                found += _pauses_left_behind(layout, stored, status, change, manifest)
    found = list(dict.fromkeys(found))
    return found or [Finding("deploy", "ok", "A deploy of this code would change no limit.")]


def _changed(status: RuleStatus, old: Limit, new: Limit) -> Iterator[Finding]:
    name = status.name
    yield Finding("deploy", "ok", f"A deploy would change {name} {difference(old, new)}.")
    yield from _lost_overrides(status, _is_resized(old, new), old.kind != new.kind)
    yield from _unfit_set_limits(status, old, new, True)


def _is_resized(old: Limit, new: Limit | None) -> bool:
    if not new or (old.kind, old.burst) != (new.kind, new.burst):
        return True
    if old.period == new.period:
        return old.count != new.count
    return old.count * new.period != new.count * old.period


def _replaced(
    layout: Layout, status: RuleStatus, change: Succession, old: Limit, heir: Limit | None
) -> Iterator[Finding]:
    name = status.name
    if change.successor != name:
        what = f"replace {name} with {change.successor}" if heir else f"remove the rule {name}"
        yield Finding("deploy", "ok", f"A deploy would {what}.")
        keeps_keys = heir and heir.kind == old.kind and change.has_same_keys
        yield from _lost_overrides(status, _is_resized(old, heir), not keeps_keys)
    elif change.has_same_keys:
        return
    yield from _unfit_set_limits(
        status, old, heir if change.has_keys else None, change.has_same_keys
    )
    if (
        heir
        and not (change.has_same_keys and heir.period)
        and (quota := _quota(layout, status, old))
    ):
        message = f"The quota of {name} would start fresh, and forget {quota}."
        fix = "Override the new rule to what is left, until the old period ends."
        yield Finding("deploy", "warning", message, fix)


def _lost_overrides(status: RuleStatus, of_rule: bool, of_keys: bool) -> Iterator[Finding]:
    lost = [f"the override to {x.limit}" for x in status.overrides if x.all_keys and of_rule]
    if of_keys and status.key_overrides:
        lost.append(counted(status.key_overrides, "key override"))
    if lost:
        message = f"That would end {' and '.join(lost)} of {status.name}."
        yield Finding("deploy", "warning", message, "Set it again after the deploy, if need be.")


def _unfit_set_limits(
    status: RuleStatus, old: Limit, new: Limit | None, has_same_keys: bool
) -> Iterator[Finding]:
    if not status.set_limits:
        return
    limits = f"The limits that are set for {counted(status.set_limits, 'key')} of {status.name}"
    fix = "Set them anew after the deploy, and take the old ones away."
    if not new or bool(old.period) != bool(new.period):
        yield Finding("deploy", "warning", f"{limits} would have no effect.", fix)
    elif not has_same_keys:
        message = f"{limits} would stay under the same keys, though their selector changes."
        yield Finding("deploy", "warning", message, f"If that gives other keys: {fix.lower()}")


def _lost_pauses(
    layout: Layout, stored: Catalogue, status: RuleStatus, change: Succession, new: Manifest
) -> Iterator[Finding]:
    """Find the pauses, of this rule and of its task, that cannot pass to the new code."""
    has_heir = bool(change.successor)
    task_has_rules = bool(new.specs[change.task].rules)
    fix = f"Pause {change.task} in its place, or resume it." if task_has_rules else _RESUME
    for pause in _whole_pauses(status, change.task):
        if not (task_has_rules if pause.task else has_heir):
            message = f"That would end the pause of {pause.task or status.name}."
            yield Finding("deploy", "fault", message, fix)
    if not change.had_keys or (has_heir and change.has_same_keys):
        return
    passes_on = has_heir and change.has_keys
    lost = sum(
        not (passes_on and _holds_jobs(layout, stored, change, key))
        for key in islice(_paused_keys(layout, change), MOST_KEYS)
    )
    if lost or status.key_pauses > MOST_KEYS:
        keys = counted(lost, "key") if lost else "some keys"
        why = "A pause passes only to the new keys of the jobs that it holds." if passes_on else ""
        message = f"That would end the pause of {keys} of {status.name}. {why}".rstrip()
        yield Finding("deploy", "fault", message, fix)


def _pauses_left_behind(
    layout: Layout, stored: Catalogue, status: RuleStatus, change: Succession, new: Manifest
) -> Iterator[Finding]:
    """Pauses pass on only within a shard, and a task goes where its new rules already are."""
    home, rules = layout.map.destination(change.rule), new.specs[change.task].rules
    homes = {layout.map.destination(name) for name, _ in rules if name in stored.limits}
    if not homes or home in homes:
        return
    if _whole_pauses(status, change.task) or any(_paused_keys(layout, change)):
        message = (
            f"The pauses that hold {change.task} would stay behind in {describe_home(home)}, "
            "since its new rules are elsewhere."
        )
        fix = (
            f"Run `celery throttle migrate` before the deploy. If another task keeps {change.rule} "
            "where it is, pause the new rules instead."
        )
        yield Finding("deploy", "fault", message, fix)


def _whole_pauses(status: RuleStatus, task: str) -> list[PauseStatus]:
    """Return an operator's pauses of all keys, of this rule or this task."""
    return [x for x in status.pauses if x.all_keys and not x.automatic and x.task in (None, task)]


def _paused_keys(layout: Layout, change: Succession) -> Iterator[str]:
    """Yield the tokens of the keys that an operator has paused."""
    for store in layout.answering(layout.homes_of([change.rule])):
        for scope in f"rule|{to_token(change.rule)}", f"task|{to_token(change.task)}":
            yield from chain.from_iterable(scan(store, "pauses", scope=scope, but="back-offs"))


def _holds_jobs(layout: Layout, stored: Catalogue, change: Succession, key: str) -> bool:
    return any(
        count(layout.stores[lane.partition], [Part(lane.id, to_token(change.rule), key)])
        for lane in stored.lanes
        if lane.task == change.task
    )


def _quota(layout: Layout, status: RuleStatus, limit: Limit) -> str | None:
    """Say what the rule has spent of its present period, if anything."""
    if limit.period < SHORTEST_QUOTA:
        return None
    # Whether it has keys is not known of a rule that this code no longer declares.
    [units] = spent(layout.of_limiter(status.name, ALL), status.name, limit, [ALL])
    if units >= 0.5:
        return f"the {number(units)} that it has spent of {limit}"
    seen = spenders = 0
    for store in layout.answering(layout.homes_of([status.name])):
        states = chain.from_iterable(scan(store, "states", rule=to_token(status.name)))
        keys = list(islice(states, MOST_KEYS - seen))
        seen += len(keys)
        spenders += sum(units >= 0.5 for units in spent(store, status.name, limit, keys))
    least = "at least " if seen == MOST_KEYS else ""
    return f"what {least}{counted(spenders, 'key')} had spent of {limit}" if spenders else None

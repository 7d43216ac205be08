"""What a rule's card says about the rule, and where the card stands among the others."""

from __future__ import annotations

from collections.abc import Iterable

from throttle.store.admin.snapshots import PauseStatus, RuleStatus

# A job that passes through in less is no backlog, and should not make the cards change places.
BACKLOG_WAIT = 1.0


def is_stalled(rule: RuleStatus) -> bool:
    """Whether its backlog cannot end unless someone acts."""
    return bool(rule.held) and rule.drain_reason not in (None, "singleton", "unknown run time")


def by_operator(pauses: Iterable[PauseStatus]) -> list[PauseStatus]:
    return [pause for pause in pauses if not pause.automatic]


def back_offs(pauses: Iterable[PauseStatus]) -> list[PauseStatus]:
    return [pause for pause in pauses if pause.automatic]


def of_all_keys(rule: RuleStatus) -> list[PauseStatus]:
    return [pause for pause in rule.pauses if pause.all_keys]


def of_keys(rule: RuleStatus) -> list[PauseStatus]:
    return [pause for pause in rule.pauses if not pause.all_keys]


def has_backlog(rule: RuleStatus) -> bool:
    return (rule.oldest_wait or 0) >= BACKLOG_WAIT


def trouble(rule: RuleStatus) -> str | None:
    """Name in a word or two what someone should see to, if anything."""
    if rule.missing:
        return "Incomplete"
    if rule.unattended:
        return "No live worker"
    if by_operator(of_all_keys(rule)):
        return "Paused"
    if rule.stopped_by:
        return "Stopped"
    if is_stalled(rule):
        return "No end"
    if any(each.reason != "paused" for each in rule.stuck_keys):
        return "Stuck keys"
    return "Growing" if rule.growth and has_backlog(rule) else None


def is_quiet(rule: RuleStatus) -> bool:
    return not (trouble(rule) or has_backlog(rule) or by_operator(rule.pauses))


def rank(rule: RuleStatus) -> tuple[bool, bool, int, str]:
    """Rules in trouble come first and quiet ones last, and the others by the jobs that wait."""
    waiting = 0 if is_quiet(rule) else rule.held + sum(rule.unattended.values())
    return not trouble(rule), is_quiet(rule), -waiting, rule.name

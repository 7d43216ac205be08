"""What a person should know before or after a control, in sentences for a terminal or a page."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from difflib import get_close_matches

from throttle.client.targets import Directory, Target
from throttle.formatting import counted, key_text, span
from throttle.rules.keys import Key
from throttle.store.admin.snapshots import KeyStatus, PauseStatus, RuleStatus


def unknown_key(key: Key, known: Iterable[KeyStatus]) -> str:
    """Any key is valid, so this is the only sign of a mistyped one."""
    texts = {key_text(each.key).casefold(): key_text(each.key) for each in known}
    typed = key_text(key.strip() if isinstance(key, str) else key).casefold()
    advice = [f" Did you mean {texts[near]}?" for near in get_close_matches(typed, texts, 1, 0.7)]
    return f"{key_text(key)} may be mistyped: no job with this key is held now.{''.join(advice)}"


def replaced_rule(name: str, successor: str) -> str:
    return f"A deploy has replaced {name} with {successor}, so new jobs are under that name."


def shortened_pauses(pauses: Iterable[PauseStatus], seconds: float) -> Iterator[str]:
    for pause in pauses:
        if pause.remaining is None or pause.remaining > seconds:
            kind = "back-off" if pause.automatic else "pause"
            length = "no end" if pause.remaining is None else f"{span(pause.remaining)} left"
            yield f"This replaces a {kind} with {length}. The jobs start again in {span(seconds)}."


def pauses_left(
    statuses: Iterable[RuleStatus], tasks: list[str], forms: Container[Key] | None
) -> list[str]:
    """Say what still pauses the jobs of these tasks, under another name or for all keys.

    `forms` are the ways in which one key is shown, or None to mean all keys.
    """
    found: list[str] = []
    for status in statuses:
        if status.schedule and status.schedule.paused:
            left = status.schedule.changes_in
            lasting = f" for {span(left)}" if left else ""
            found.append(f"{status.name} is paused by its schedule{lasting}.")
        for each in status.pauses:
            if each.task in (None, *tasks) and (
                each.all_keys or forms is None or each.key in forms
            ):
                subject = "" if each.all_keys else f"key {key_text(each.key)} "
                state = "backing off" if each.automatic else "paused"
                until = "until resumed" if each.remaining is None else f"for {span(each.remaining)}"
                name = each.task or status.name
                found.append(f"{name} still has a pause: {subject}{state} {until}.")
    found = list(dict.fromkeys(found))
    return found if len(found) <= 6 else [*found[:5], f"So do {len(found) - 5} or more others."]


def requeue_warnings(known: Directory, target: Target, queue: str | None) -> list[str]:
    """Say which jobs would go where no worker takes them."""
    workers, held = known.workers(), dict[tuple[str, str], int]()
    for lane in known.requeueable(target)[0]:
        place = lane.task, queue or lane.queue
        held[place] = held.get(place, 0) + lane.held
    found = []
    for (task, name), count in sorted(held.items()):
        if any(name in each.queues and task in each.tasks for each in workers):
            continue
        jobs = f"{counted(count, 'job')} of {task}"
        if home := known.new_home(task, name, workers):
            found.append(
                f"{jobs} would go to queue {name}, where no live worker takes them. The app "
                f"now sends the task to queue {home}: name that queue."
            )
        elif any(name in each.queues for each in workers):
            found.append(
                f"{jobs} would go to queue {name}, whose workers do not have that task and will "
                "discard them. Bring the task back first, or purge them."
            )
        elif workers or queue:
            found.append(f"{jobs} would go to queue {name}, which has no live throttling worker.")
    return found

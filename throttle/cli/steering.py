"""The commands that change how fast jobs start. Each says what is now so."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from throttle.cli.options import (
    for_option,
    is_all,
    key_options,
    lasting,
    open_operator,
    say,
    subject_of,
    warn,
)
from throttle.formatting import counted, printable, sourced
from throttle.rules.quantities import parse_count

if TYPE_CHECKING:
    from throttle.client.operator import Operator


keep_keys_option = click.option(
    "--keep-keys/--all-keys",
    default=None,
    help="Whether single keys keep their own. Otherwise a terminal asks, and a script keeps them.",
)


def is_at_terminal() -> bool:
    return sys.stdin.isatty()


def _ends_keys(
    operator: Operator, control: str, target: str, key: object, keep: bool | None
) -> bool:
    """Return whether single keys' pauses or overrides are to end too."""
    if keep is not None and not is_all(key):
        raise click.UsageError("--keep-keys and --all-keys are for a command without a key.")
    if keep is not None or not is_all(key) or not is_at_terminal():
        return keep is False
    if not (count := operator.keys_with(control, target)):
        return False
    question = f"{target} also has {counted(count, control[:-1])} of single keys. End them too?"
    return click.confirm(printable(question), err=True)


def _tell_matches(operator: Operator, target: str, key: object) -> None:
    if names := operator.matches(target, key):
        say(f"That is {', '.join(names)}.")


def _tell_keys(operator: Operator, control: str, target: str, key: object, ended: int) -> None:
    if ended and is_all(key):
        say(f"That ended {counted(ended, control[:-1])} of single keys too.")
    elif is_all(key) and (kept := operator.keys_with(control, target)):
        say(
            f"Kept {counted(kept, control[:-1])} of single keys. "
            "`keys` lists them, and --all-keys ends them."
        )


@click.command()
@click.argument("target")
@key_options
@for_option
@click.option(
    "--reason", default="", metavar="TEXT", help="Why, for `status` and `explain` to show."
)
def pause(target: str, key: object, duration: float | None, reason: str) -> None:
    """Start no more of these jobs. Those that run go on.

    TARGET may be a glob: '*' stops all throttled work that is known now.
    """
    operator = open_operator()
    warnings = operator.warnings("pause", target, key=key, duration=duration)
    operator.pause(target, key=key, duration=duration, reason=reason)
    say(f"Paused {subject_of(operator, target, key)} {lasting(duration, 'until resumed')}.")
    _tell_matches(operator, target, key)
    warn(warnings)


@click.command()
@click.argument("target")
@key_options
@keep_keys_option
def resume(target: str, key: object, keep_keys: bool | None) -> None:
    """End pauses, those from RetryAfter too. TARGET may be a glob."""
    operator = open_operator()
    warnings = operator.warnings("resume", target, key=key)
    keys = _ends_keys(operator, "pauses", target, key, keep_keys)
    ended = operator.resume(target, key=key, keys=keys)
    if ended or is_all(key):
        say(f"Resumed {subject_of(operator, target, key)}.")
    else:
        say(f"There was no pause of its own on {subject_of(operator, target, key)}.")
    _tell_matches(operator, target, key)
    _tell_keys(operator, "pauses", target, key, ended)
    warn([*warnings, *operator.remaining_pauses(target, key=key)])


@click.command()
@click.argument("target")
@click.argument("limit")
@click.option("--burst", metavar="COUNT", help="A TokenBucket's new burst.")
@key_options
@for_option
@click.option("--keep-end", is_flag=True, help="End when the override now in force would have.")
def override(
    target: str, limit: str, burst: str | None, key: object, duration: float | None, keep_end: bool
) -> None:
    """Change one rule's limit, without a deploy.

    LIMIT is a rate such as 50/s, a count for Concurrency, or unlimited. It outlives restarts.
    """
    operator = open_operator()
    depth = None if burst is None else parse_count(burst, "--burst")
    if keep_end:
        duration = operator.kept_duration(target, key, duration)
    warnings = operator.warnings("override", target, key=key, duration=duration)
    operator.override(target, limit, burst=depth, key=key, duration=duration)
    scope, declared = operator.directory().select_rule(target, key)
    change = f"from {declared} to {declared.plain().resized(limit, depth)}"
    subject = subject_of(operator, scope.name, key)
    say(f"Overrode {subject} {change} {lasting(duration, 'until cleared')}.")
    warn([*warnings, *operator.after_override(target, limit, burst=depth, key=key)])


@click.command("clear-override")
@click.argument("target")
@key_options
@keep_keys_option
def clear_override(target: str, key: object, keep_keys: bool | None) -> None:
    """Go back to the declared limit."""
    operator = open_operator()
    warnings = operator.warnings("clear-override", target, key=key)
    keys = _ends_keys(operator, "overrides", target, key, keep_keys)
    ended = operator.clear_override(target, key=key, keys=keys)
    [status] = operator.status(target)
    limit = status.limit if is_all(key) else operator.key_status(status.name, key).limit
    say(f"The limit for {subject_of(operator, status.name, key)} is now {limit}.")
    _tell_keys(operator, "overrides", target, key, ended)
    warn(warnings)


@click.command("set-limit")
@click.argument("target")
@click.argument("limit")
@click.option("--burst", metavar="COUNT", help="A TokenBucket's burst. Default: the declared one.")
@key_options
def set_limit(target: str, limit: str, burst: str | None, key: object) -> None:
    """Give one key a lasting limit of its own, as for its plan.

    LIMIT is as for override, or `none` to take it away. No deploy, reset or clear-override ends it.
    """
    operator = open_operator()
    depth = None if burst is None else parse_count(burst, "--burst")
    is_removal = limit.strip().lower() == "none"
    operator.set_limit(target, None if is_removal else limit, key=key, burst=depth)
    known = operator.directory()
    name = known.select_keyed_rule(target)[0]
    status = operator.key_status(name, key)
    successor = dict(known.stored.successors).get(name)
    if successor and not status.set_limit:  # For a while after a deploy, the store passes it on.
        name, status = successor, operator.key_status(successor, key)
    elif successor:
        warn(operator.warnings("set-limit", name))
    subject = subject_of(operator, name, key)
    say(f"The limit for {subject} is now {sourced(status.limit, status.limit_source)}.")
    if status.set_limit and status.limit_source == "override":
        say(f"It will be {status.set_limit} when that ends.")


@click.command()
@click.argument("target")
@key_options
def reset(target: str, key: object) -> None:
    """Forget what one rule has spent and learnt.

    Its whole quota or burst is then free again. Jobs, pauses, overrides and set limits stay.
    """
    operator = open_operator()
    name = operator.directory().select_rule(target, key)[0].name
    warnings = operator.warnings("reset", target, key=key)
    operator.reset(target, key=key)
    say(f"Reset {subject_of(operator, name, key)}: it has forgotten what it spent and learnt.")
    warn(warnings)


@click.command()
@click.argument("target")
@click.option("--off", is_flag=True, help="Stop enforcing it. Its held jobs then flow.")
def enforce(target: str, off: bool) -> None:
    """Switch one rule's limit on or off, without a deploy.

    While it is off, the rule measures what it would have done. Pauses still hold.
    """
    operator = open_operator()
    operator.enforce(target, not off)
    [status] = operator.status(target)
    if off:
        say(f"{status.name} is not enforced: its limit of {status.limit} now stops nothing.")
    else:
        say(f"{status.name} is enforced, at {status.limit}.")


COMMANDS = (pause, resume, override, clear_override, set_limit, reset, enforce)

"""The commands that only look."""

from __future__ import annotations

import time
from contextlib import suppress
from shlex import quote
from typing import TYPE_CHECKING

import click

from throttle.cli.options import (
    current_app,
    json_option,
    key_options,
    limit_option,
    open_operator,
    or_all,
    read_key,
    say,
    say_json,
    to_seconds,
    warn,
)
from throttle.formatting import counted, key_text, printable
from throttle.rules.quantities import parse_count

if TYPE_CHECKING:
    from throttle.client.operator import Operator

NOT_HELD = "is not held. It may be in the broker, running or over, or the id may be wrong."


@click.command()
@click.argument("target", required=False)
@json_option
def status(target: str | None, as_json: bool) -> None:
    """Show each rule's limit, backlog and pace.

    With a TARGET, also its rules' totals and busiest keys.
    """
    from throttle.cli import screen, views

    operator = open_operator()
    statuses = operator.status(or_all(target))
    queues = operator.unattended_queues()
    statuses = [*map(queues.mark, statuses)]
    if as_json:
        return say_json(statuses)
    console = screen.open_console()
    if target is None or not statuses:
        parts = [views.rules(console.width, statuses)]
    else:
        parts = [views.rule_in_full(console, each) for each in statuses]
    parts.append(views.unattended(queues.statuses))
    screen.draw(console, [each for part in parts if part for each in (screen.line(), *part)][1:])


@click.command()
@click.argument("target", required=False)
@click.option(
    "--interval",
    default="1s",
    show_default=True,
    metavar="DURATION",
    callback=to_seconds,
    help="The time between updates.",
)
@click.option("--json", "as_json", is_flag=True, help="Print `status --json`, a line an update.")
def top(target: str | None, interval: float, as_json: bool) -> None:
    """Watch rules and queues live, until Ctrl-C."""
    from throttle.cli import live, screen

    operator = open_operator()
    with suppress(KeyboardInterrupt):
        while as_json:
            statuses = operator.status(or_all(target))
            say_json([*map(operator.unattended_queues().mark, statuses)], indent=None)
            time.sleep(interval)
        live.watch(screen.open_console(), operator, or_all(target), interval)


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """Show each Celery queue's messages, held jobs and live workers."""
    from throttle.cli import screen, views

    statuses = open_operator().queues_in_broker().statuses
    if as_json:
        return say_json(statuses)
    console = screen.open_console()
    screen.draw(console, views.queues(console.width, statuses))


@click.command()
@click.argument("target")
@key_options
@limit_option
@json_option
def jobs(target: str, key: object, limit: int, as_json: bool) -> None:
    """List the held jobs that are next in line."""
    from throttle.cli import screen, views

    held = open_operator().jobs(target, key=key, limit=limit)
    if as_json:
        return say_json(held)
    if not held:
        return say("No such jobs are held.")
    console = screen.open_console()
    screen.draw(console, views.jobs(console.width, held))
    if len(held) == limit:
        say(f"Stopped at {counted(limit, 'job')}. `status` counts them all.", err=True)


@click.command()
@click.argument("task_id", type=str.strip)
@json_option
def explain(task_id: str, as_json: bool) -> None:
    """Say why a job waits, and until about when.

    Exits with 1 if it is not held.
    """
    from throttle.cli import screen, views

    operator = open_operator()
    found = operator.explain(task_id)
    if as_json:
        say_json(found)
    elif found:
        console = screen.open_console()
        queue = [each for each in operator.queues() if each.name == found.queue]
        screen.draw(console, [*views.explanation(console, found), *views.unattended(queue)])
    if not found:
        raise click.ClickException(printable(f"{task_id} {_not_held(operator, task_id)}"))


def _not_held(operator: Operator, task_id: str) -> str:
    from throttle.client.failed import Filters

    if kept := operator.failed(Filters(task_ids=[task_id]), limit=1):
        return (
            f"is not held. It was given up as {kept[0].reason}, at {kept[0].failed_at}. "
            f"{kept[0].error.rstrip('.')}. To run it again: replay --task-id {quote(task_id)}"
        )
    fate = operator.fate(task_id)
    return f"is not held. Its state is {fate.state}." if fate else NOT_HELD


@click.command()
@click.argument("target")
@click.option("--match", default="", metavar="TEXT", help="Only keys that begin with this.")
@click.option("--after", metavar="KEY", help="The last key of the page before, as it was shown.")
@limit_option
@json_option
def keys(target: str, match: str, after: str | None, limit: int, as_json: bool) -> None:
    """List a rule's keys that have jobs, a pause or an override."""
    from throttle.cli import screen, views

    operator, last = open_operator(), None
    if after is not None:
        is_json = after == "null" or after.startswith(('"', "["))
        last = operator.key_status(target, read_key(after, "--after") if is_json else after)
    found = operator.keys(target, match=match, after=last, limit=limit)
    if as_json:
        return say_json(found)
    if not found:
        return say("No such keys have jobs, a pause or an override.")
    console = screen.open_console()
    screen.draw(console, views.keys(console.width, "Key", found))
    if len(found) == limit:
        say(f"For the next page, add --after {quote(key_text(found[-1].key))}", err=True)


@click.command()
@click.argument("target")
@key_options
@click.option(
    "--add", default="0", metavar="COUNT", help="Suppose that so many more jobs came now."
)
@click.option("--limit", metavar="LIMIT", help="Suppose this limit, such as 50/s.")
@json_option
def forecast(target: str, key: object, add: str, limit: str | None, as_json: bool) -> None:
    """Say when a backlog will be gone, and which rule decides that.

    It changes nothing.
    """
    from throttle.cli import screen, views

    operator, more = open_operator(), int(parse_count(add, "--add", whole=True, zero=True))
    found = operator.forecast(target, key=key, add=more, limit=limit)
    if as_json:
        say_json(found)
    else:
        console = screen.open_console()
        screen.draw(console, views.forecast(console, found))
    warn(operator.warnings("forecast", target, key=or_all(None) if more else key))


@click.command()
@click.argument("target", required=False)
@key_options
@click.option("--after", metavar="NUMBER", help="The number of the last change of the page before.")
@limit_option
@json_option
def changes(target: str | None, key: object, after: str | None, limit: int, as_json: bool) -> None:
    """List the latest controls and deployed limits, the newest first."""
    from throttle.cli import screen, views

    last = None if after is None else int(parse_count(after, "--after", whole=True))
    found = open_operator().changes(or_all(target), key=key, after=last, limit=limit)
    if as_json:
        return say_json(found)
    if not found:
        return say("No changes are recorded.")
    console = screen.open_console()
    screen.draw(console, views.changes(console.width, found))
    if len(found) == limit:
        say(f"For the next page, add --after {found[-1].number}", err=True)


@click.command()
@click.option("--deep", is_flag=True, help="Also read the whole store, and check its invariants.")
@click.option("--repair", is_flag=True, help="As --deep, and mend what that finds.")
@json_option
def check(deep: bool, repair: bool, as_json: bool) -> None:
    """Find what will hurt in production, and give the fix.

    It also says what deploying this code would change. Exits with 1 on a fault, and with 0 if
    there are only warnings.
    """
    from throttle.cli import checks, screen, views

    findings = list(checks.examine(current_app(), deep, repair))
    if as_json:
        say_json(findings)
    else:
        console = screen.open_console()
        screen.draw(console, views.findings(console, findings))
    if any(each.level == "fault" for each in findings):
        click.get_current_context().exit(1)


COMMANDS = (status, top, queues, jobs, keys, explain, forecast, changes, check)

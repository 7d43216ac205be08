"""The commands for the jobs that were given up."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from throttle.cli.options import (
    Callback,
    json_option,
    key_options,
    limit_option,
    open_operator,
    or_all,
    say,
    say_json,
)
from throttle.cli.removing import confirm, in_steps
from throttle.formatting import counted

if TYPE_CHECKING:
    from throttle.client.failed import Filters


def filter_options(command: Callback) -> Callback:
    """Pass the command its `filters`."""

    @click.argument("target", required=False)
    @key_options
    @click.option(
        "--since", metavar="WHEN", help="Only those since then: 2h, or 2030-05-01T09:30Z."
    )
    @click.option(
        "--reason",
        multiple=True,
        metavar="REASON",
        help="Only those that are exhausted, invalid, lost, rejected or failed. May be repeated.",
    )
    @click.option("--task-id", multiple=True, type=str.strip, metavar="ID", help="May be repeated.")
    @wraps(command)
    def with_filters(
        target: str | None,
        key: object,
        since: str | None,
        reason: tuple[str, ...],
        task_id: tuple[str, ...],
        **others: Any,
    ) -> None:
        from throttle.client.failed import Filters

        filters = Filters(or_all(target), key, since, reason or None, task_id or None)
        command(filters=filters, **others)

    return with_filters


@click.command()
@filter_options
@click.option("--after", metavar="FAILED_AT", help="Go on from the last job of the page before.")
@limit_option
@json_option
def failed(filters: Filters, after: str | None, limit: int, as_json: bool) -> None:
    """List the jobs that were given up, the newest first."""
    from throttle.cli import screen, views

    jobs = open_operator().failed(filters, after, limit)
    if as_json:
        return say_json(jobs)
    if not jobs:
        return say("No such failed jobs are kept.")
    console = screen.open_console()
    screen.draw(console, views.failed(console.width, jobs))
    if len(jobs) == limit:
        say(f"Stopped at {counted(limit, 'job')}. For more: --after {jobs[-1].failed_at}", err=True)


@click.command()
@filter_options
def replay(filters: Filters) -> None:
    """Run failed jobs again, the oldest first, under their rules.

    A lost job may in fact have finished, so it needs --reason lost or its --task-id.
    """
    operator = open_operator()
    count = _take("Replaying", lambda bar: operator.replay(filters, bar))
    say(f"Replayed {counted(count, 'job')}.")
    if lost := operator.count_spared(filters):
        say(
            f"Note: {counted(lost, 'lost job')} may in fact have finished. To replay those too, "
            "add --reason lost.",
            err=True,
        )


@click.command()
@filter_options
@click.option("-f", "--force", is_flag=True, help="Do not ask first.")
def forget(filters: Filters, force: bool) -> None:
    """Delete failed jobs, for good. Asks first."""
    operator = open_operator()
    if not force:
        if not (kept := operator.count_failed(filters)):
            return say("No such failed jobs are kept.")
        question = f"Forget {counted(kept, 'failed job')}? They can then never be replayed."
        confirm(question, "forgotten")
    count = _take("Forgetting", lambda bar: operator.forget(filters, bar))
    say(f"Forgot {counted(count, 'job')}.")


def _take(label: str, work: Callable[[Any], int]) -> int:
    return in_steps(label, "store", work, "`failed` shows what is still kept.")


COMMANDS = (replay, forget)  # Those that write.

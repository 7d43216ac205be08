"""The commands for the jobs that were given up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from throttle.cli.options import (
    Callback,
    is_all,
    json_option,
    key_options,
    limit_option,
    open_operator,
    or_all,
    say,
    say_json,
)
from throttle.cli.removing import confirm, in_steps
from throttle.formatting import counted, key_text

if TYPE_CHECKING:
    from throttle.client.failed import Filters
    from throttle.client.operator import Operator

NONE_KEPT = "No such failed jobs are kept."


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
    """List the jobs that were given up, the newest first. TARGET may be a glob."""
    from throttle.cli import screen, views

    operator = open_operator()
    jobs = operator.failed(filters, after, limit)
    if as_json:
        return say_json(jobs)
    if not jobs:
        say(NONE_KEPT)
        return _suggest_keys(operator, filters)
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
    elif not count:
        _suggest_keys(operator, filters)


@click.command()
@filter_options
@click.option("-f", "--force", is_flag=True, help="Do not ask first.")
def forget(filters: Filters, force: bool) -> None:
    """Delete failed jobs, for good. Asks first."""
    operator = open_operator()
    if not force:
        if not (kept := operator.count_failed(filters)):
            say(NONE_KEPT)
            return _suggest_keys(operator, filters)
        question = f"Forget {counted(kept, 'failed job')}? They can then never be replayed."
        confirm(question, "forgotten")
    count = _take("Forgetting", lambda bar: operator.forget(filters, bar))
    say(f"Forgot {counted(count, 'job')}.")
    if not count:
        _suggest_keys(operator, filters)


def _suggest_keys(operator: Operator, filters: Filters) -> None:
    """Any key is valid, so one that is mistyped just matches nothing."""
    if is_all(filters.key) or operator.count_failed(filters):
        return
    latest = operator.failed(replace(filters, key=or_all(None)))
    keys = {key_text(key) for job in latest for key in job.keys.values()}
    if nearest := get_close_matches(str(filters.key), keys, n=3, cutoff=0):
        say(f"Note: Other keys have failed jobs, such as {', '.join(nearest)}.", err=True)


def _take(label: str, work: Callable[[Any], int]) -> int:
    return in_steps(label, "store", work, "`failed` shows what is still kept.")


COMMANDS = (replay, forget)  # Those that write.

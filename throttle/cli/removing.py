"""The commands that take held jobs out of the store."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from throttle.cli import celery_purge
from throttle.cli.options import (
    current_app,
    key_options,
    open_operator,
    or_all,
    say,
    subject_of,
    warn,
)
from throttle.cli.reading import NOT_HELD
from throttle.errors import StoreUnavailable, ThrottleError
from throttle.formatting import cause, counted, printable

if TYPE_CHECKING:
    from throttle.client.control import Progress
    from throttle.client.operator import Operator


@click.command()
@click.argument("task_id", type=str.strip)
def cancel(task_id: str) -> None:
    """Revoke one held job.

    Exits with 1 if it is not held.
    """
    operator = open_operator()
    try:
        was_held = operator.cancel(task_id)
    except ThrottleError:
        raise
    except Exception as error:  # Each result backend has errors of its own.
        raise click.ClickException(
            f"{task_id} will not run, but the result backend did not record that: {cause(error)}."
        ) from error
    if not was_held:
        raise click.ClickException(f"{task_id} {NOT_HELD}")
    say(f"Cancelled {task_id}.")


@click.command()
@click.argument("target")
@key_options
@click.option("-f", "--force", is_flag=True, help="Do not ask first.")
def purge(target: str, key: object, force: bool) -> None:
    """Revoke held jobs, for good. Asks first."""
    operator = open_operator()
    subject = subject_of(operator, target, key)
    if not force:
        if not (held := operator.count(target, key=key)):
            say(f"No jobs are held for {subject}.")
            return warn(operator.warnings("purge", target, key=key))
        tasks = ", ".join(f"{count:,} of {task}" for task, count in sorted(held.items()))
        jobs = f"{counted(sum(held.values()), 'held job')} of {subject}"
        confirm(
            f"Revoke {jobs}{f' ({tasks})' if set(held) != {target} else ''}? They will never run.",
            "purged",
        )
    count = in_steps(
        "Purging",
        "result backend",
        lambda bar: operator.purge_gradually(target, key=key, progress=bar),
    )
    say(f"Purged {counted(count, 'job')} of {subject}.")


def confirm(question: str, done: str) -> None:
    try:
        if click.confirm(printable(question), err=True):
            return
    except click.Abort:  # Ctrl-C, or a script with nobody to answer.
        click.echo(err=True)
    raise click.ClickException(f"Nothing was {done}. Answer y, or give --force.")


@click.command()
@click.argument("target", required=False)
@click.option("--queue", metavar="QUEUE", help="Hand them to this queue, not their own.")
def requeue(target: str | None, queue: str | None) -> None:
    """Hand held jobs back to the broker.

    To uninstall, first restart the workers with throttle_enabled = False.
    """
    operator = open_operator()
    warn(operator.requeue_warnings(or_all(target), queue=queue))
    for name in [] if queue else _throttled_queues(operator, target):
        say(
            f"Warning: live workers still throttle queue {name}, and will hold these jobs again. "
            "To uninstall, restart them with throttle_enabled = False, then requeue.",
            err=True,
        )
    count = in_steps(
        "Requeuing",
        "broker",
        lambda bar: operator.requeue_gradually(or_all(target), queue=queue, progress=bar),
    )
    say(f"Handed {counted(count, 'job')} {f'to queue {queue}' if queue else 'back to the broker'}.")
    if target is None:
        others = {lane.task for lane in operator.directory().lanes} - set(current_app().tasks)
        for task in sorted(others):
            say(f"Note: {task} is not this app's task. Name it to requeue its jobs.", err=True)


def _throttled_queues(operator: Operator, target: str | None) -> list[str]:
    found = operator.directory().stored
    if target is None:
        lanes = [lane for lane in found.lanes if lane.task in current_app().tasks]
    else:
        lanes = operator.directory().select(target).lanes
    # A worker from which the decorator is gone has a task spec too, but without rules.
    queues = {lane.queue for lane in lanes if found.tasks.get(lane.task)}
    return [each.name for each in operator.queues() if each.workers and each.name in queues]


def in_steps(
    label: str,
    service: str,
    work: Callable[[Progress], int],
    advice: str = "`status` shows what is still held.",
) -> int:
    """Run `work` under a progress bar. If it stops early, say how far it got."""
    from throttle.cli.screen import progress_bar

    done = 0

    def advance(count: int, total: int | None) -> None:
        nonlocal done
        done = count
        show(count, total)

    try:
        with progress_bar(label) as show:
            return work(advance)
    except KeyboardInterrupt:
        why = "Interrupted."
    except StoreUnavailable as error:
        why = str(error)
    except ThrottleError:
        raise
    except Exception as error:  # Each broker and result backend has errors of its own.
        why = f"The {service} failed: {cause(error)}."
    raise click.ClickException(
        f"{why} {label} stopped part-way, with at least {counted(done, 'job')} done. "
        "Run it again for the rest."
        if done
        else f"{why} {label} stopped at its first step. {advice}"
    )


COMMANDS = (cancel, purge, requeue)
celery_purge.install()

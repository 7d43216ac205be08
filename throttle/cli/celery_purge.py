"""Makes `celery purge` take held jobs too. A plugin cannot replace one of Celery's commands."""

from __future__ import annotations

import re
import sys
from contextlib import redirect_stdout
from functools import wraps
from typing import Any

import click
from celery.bin.purge import purge

from throttle.errors import ThrottleError
from throttle.formatting import cause, counted, printable

_celerys_purge = purge.callback


@wraps(_celerys_purge)
def _purge(**options: Any) -> None:
    context, said = click.get_current_context().obj, list[str]()
    echo, context.echo = context.echo, said.append  # Its count would leave the held jobs out.
    try:
        _celerys_purge(**options)
    finally:
        context.echo = echo
    report, app = "\n".join(said), context.app
    messages = int(found[1]) if (found := re.search(r"Purged (\d+)", report)) else 0
    queues = set(options["queues"] or app.amqp.queues) - set(options["exclude_queues"] or ())
    if not queues:
        return
    if held := _purge_held(app, queues, messages):
        total = f"{messages + held} message{'s' if messages + held > 1 else ''}"
        report = (
            f"Purged {total} from {counted(len(queues), 'known task queue')}, "
            f"including {counted(held, 'held job')}."
        )
    echo(report)


def _purge_held(app: Any, queues: set[str], messages: int) -> int:
    from throttle.client.operator import purge_held_jobs

    try:
        with redirect_stdout(sys.stderr):  # What the task modules print as they are imported.
            return purge_held_jobs(app, queues)
    except Exception as error:  # The store, the result backend or an import.
        why = str(error) if isinstance(error, ThrottleError) else f"{cause(error)}."
        raise click.ClickException(
            f"Purged {counted(messages, 'message')} from the broker, but held jobs may be left. "
            f"{printable(why)} Then purge again."
        ) from error


def install() -> None:
    purge.callback = _purge

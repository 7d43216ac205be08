"""`celery -A proj throttle COMMAND`.

Every `celery` command imports this package, so its commands import rich, redis-py and `Operator`
only when they run.
"""

from __future__ import annotations

from typing import Any

import click
from celery.bin.base import handle_preload_options

from throttle.cli import failed, migrating, reading, removing, steering
from throttle.errors import ThrottleError
from throttle.formatting import printable


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order below, not the alphabet's.

    def invoke(self, ctx: click.Context) -> Any:
        """Make each error one line of plain text: it may quote a key or a name."""
        try:
            return super().invoke(ctx)
        except ThrottleError as error:
            raise click.ClickException(printable(error)) from error
        except click.UsageError as error:
            raise click.UsageError(printable(error.format_message()), error.ctx) from error
        except click.ClickException as error:
            raise click.ClickException(printable(error.format_message())) from error


@click.group(cls=_Commands)
@click.pass_context
@handle_preload_options  # type: ignore[untyped-decorator]
def throttle(ctx: click.Context, /, **_: Any) -> None:
    """See and steer throttled tasks.

    A TARGET is a rule's name, as `status` lists it, or a task's name.
    """


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def flower(ctx: click.Context, args: tuple[str, ...]) -> None:
    """Run Flower with a Throttles tab. Takes Flower's options."""
    try:
        from throttle.flower import run
    except ImportError as error:
        raise click.ClickException(
            f"This needs Flower ({error}). Install celery-throttler[flower] from where you got "
            "celery-throttler, or run: pip install 'flower>=2.2,<2.3'"
        ) from error
    run(ctx, args)


_writing = map(
    migrating.migrating_first, (*steering.COMMANDS, *removing.COMMANDS, *failed.COMMANDS)
)
for _command in (*reading.COMMANDS, failed.failed, *_writing, migrating.migrate, flower):
    throttle.add_command(_command)

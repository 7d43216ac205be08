"""The command `migrate`, and how the other commands that write come to do the same."""

from __future__ import annotations

from functools import wraps
from typing import Any

import click

from throttle.cli.options import open_operator, say


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what it would do, and change nothing.")
def migrate(dry_run: bool) -> None:
    """Bring the store in line with this code: its format, and each rule's shard.

    After an upgrade, stop the old workers first. It is safe to interrupt, and to run again.
    """
    for line in _migrate(dry_run, moves=True) or ["The store is up to date."]:
        say(line)


def _migrate(dry_run: bool, moves: bool) -> list[str]:
    from throttle.cli.screen import progress_bar

    try:
        with progress_bar("Migrating") as show:
            return open_operator().migrate(dry_run, show, moves)
    except KeyboardInterrupt:
        raise click.ClickException(
            "Interrupted. Nothing is lost: run `migrate` again for the rest."
        ) from None


def migrating_first(command: click.Command) -> click.Command:
    """Have a command that writes migrate a store that it finds in an earlier format."""
    callback = command.callback
    assert callback

    @wraps(callback)
    def run(**options: Any) -> None:
        from throttle.store.connection.script import StoreOutdated

        try:
            callback(**options)
        except StoreOutdated:
            for line in _migrate(dry_run=False, moves=False):
                say(line, err=True)
            callback(**options)

    command.callback = run
    return command

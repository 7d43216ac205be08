"""`celery -A proj throttle COMMAND`."""

import click


@click.group()
def throttle() -> None:
    """See and steer throttled tasks."""

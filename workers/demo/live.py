"""`make live`: the example with periodic bursts, and Flower, until Ctrl-C."""

from __future__ import annotations

import socket
import time

import click

from harness.processes import is_listening
from workers.demo.stack import CELERY
from workers.demo.stopping import stoppable_stack


@click.command(context_settings={"show_default": True})
@click.option(
    "--port", type=click.IntRange(1, 65535), default=5555, envvar="FLOWER_PORT", help="Flower's."
)
@click.option("--every", type=click.IntRange(min=1), default=30, help="Seconds between bursts.")
def main(port: int, every: int) -> None:
    """Keep the example running, with Flower."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise click.ClickException(
            f"Port {port} is not free ({error.strerror}). Set FLOWER_PORT to another."
        ) from None
    click.echo("Starting Redis, the downstream, 3 workers and Flower.")
    with stoppable_stack() as stack:
        stack.start(events=True)
        flower = [*CELERY, "throttle", "flower", "--address=127.0.0.1", f"--port={port}"]
        # With no login, Flower refuses its API and the controls unless this is set.
        stack.serve("flower", *flower, FLOWER_UNAUTHENTICATED_API="true")
        stack.wait(lambda: is_listening(port), "Flower to start")
        stack.serve("producer", "workers.producer", f"--every={every}")
        broker = stack.env["CELERY_BROKER_URL"]
        click.echo(f"\nFlower:    http://127.0.0.1:{port}/throttles")
        click.echo(f"Terminal:  .venv/bin/celery -A workers.app -b {broker} throttle top")
        click.echo(f"\nA burst arrives every {every} s. Ctrl-C stops everything.")
        while True:
            stack.check()
            time.sleep(0.2)


if __name__ == "__main__":
    main()

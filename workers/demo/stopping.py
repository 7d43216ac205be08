"""Ending in good order on Ctrl-C, SIGTERM, a closed terminal or a fault."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import click

from workers.demo.stack import Stack


@contextmanager
def stoppable_stack() -> Iterator[Stack]:
    """A signal is only noted, and acted on at the next wait.

    To raise from the handler could lose a child that was just started, or cut the clean-up short.
    """
    received: list[int] = []

    def checkpoint() -> None:
        if received:
            raise SystemExit(128 + received[0])

    before = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        with Stack(checkpoint) as stack:
            yield stack
    except (RuntimeError, TimeoutError, ConnectionError) as error:
        raise click.ClickException(str(error)) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    checkpoint()

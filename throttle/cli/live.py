"""`top`: the rules and queues, drawn again and again."""

from __future__ import annotations

import time
from collections.abc import Sequence
from math import ceil

from rich.console import Console
from rich.live import Live
from rich.text import Text

from throttle.cli import views
from throttle.cli.screen import draw, line
from throttle.client.operator import Operator
from throttle.errors import StoreUnavailable
from throttle.store.admin.snapshots import History

SECONDS = 60
BARS = " ▁▂▃▄▅▆▇█"


def watch(console: Console, operator: Operator, target: object, interval: float) -> None:
    """Go on until interrupted. A file or a pipe gets one frame after another."""
    lines = frame(console, operator, target)  # A wrong target fails before the screen turns.
    while not console.is_terminal or console.is_dumb_terminal:
        draw(console, [*lines, line()])
        time.sleep(interval)
        lines = frame(console, operator, target)
    with Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            live.update(_fit(console, lines), refresh=True)
            time.sleep(interval)
            lines = frame(console, operator, target)


def frame(console: Console, operator: Operator, target: object) -> list[Text]:
    title = [line(f"{time.strftime('%X')}  {operator.store.address}  Ctrl-C quits", "dim")]
    try:
        found = operator.status_with_history(target, SECONDS)
        queues = operator.unattended_queues().statuses
    except StoreUnavailable as error:  # An outage is when people watch, so outlast it.
        return [*title, line(), line(error, "red"), line("Trying again.")]
    # Rules with held jobs come first, in case the screen is too short for all.
    statuses = sorted((status for status, _ in found), key=lambda status: not status.held)
    width = console.width
    head, foot = [*title, *views.unattended(queues), line()], [line(), *views.queues(width, queues)]
    # Charts get the room that the numbers leave, the largest backlog's first.
    room = console.height - len(head + views.rules(width, statuses) + foot)
    charts = {}
    for status, history in sorted(found, key=lambda each: -each[0].held):
        if len(chart := _chart(history, width)) <= room:
            charts[status.name], room = chart, room - len(chart)
    return head + views.rules(width, statuses, charts) + foot


def _chart(history: History, width: int) -> list[Text]:
    """Draw arrivals and starts, one second a column. Each has its own scale, and names its peak."""
    length = max(1, min(SECONDS, width - 20))
    series = {"in ": history.arrivals[-length:], "out": history.starts[-length:]}
    if not any(map(any, series.values())):
        return []
    return [
        Text.assemble(
            (f"{label} ", "dim"), (_bars(counts), style), (f" max {max(counts):,}/s", "dim")
        )
        for (label, counts), style in zip(series.items(), ("blue", "green"), strict=True)
    ]


def _bars(counts: Sequence[int]) -> str:
    peak = max(counts) or 1
    return "".join(BARS[ceil(count / peak * (len(BARS) - 1))] for count in counts)


def _fit(console: Console, lines: list[Text]) -> Text:
    rows = list(Text("\n").join(lines).wrap(console, console.width))
    if len(rows) > console.height:
        hidden = len(rows) - console.height + 1
        rows[-hidden:] = [line(f"{hidden} more lines: name a rule or a task to see less", "dim")]
    return Text("\n").join(rows)

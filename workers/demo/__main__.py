"""`make demo`: one burst sent four ways, and then a downstream whose limit is not known."""

from __future__ import annotations

import os
import time
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from workers import producer
from workers.demo import changing, changing_picture
from workers.demo.picture import draw
from workers.demo.runs import Run, plan
from workers.demo.stack import Stack
from workers.demo.stopping import stoppable_stack
from workers.downstream.services import MAIL_BURST, MAIL_RATE

JOBS = 200
console = Console(highlight=False)


def play(stack: Stack, run: Run) -> None:
    columns = [TextColumn("{task.description:<13}"), BarColumn(30), MofNCompleteColumn()]
    with Progress(*columns, TextColumn("{task.fields[note]}"), console=console) as progress:
        bar = progress.add_task(run.title, total=JOBS, note="")
        for number in range(JOBS):
            producer.send(run.task, number)
            run.sent.append(time.time())

        def is_done() -> bool:
            time.sleep(0.1)  # Leave the downstream to the workers.
            run.calls = stack.calls(run.account)
            note = f"[{'red' if run.refused else 'green'}]{len(run.refused)} refused"
            progress.update(bar, completed=len(run.delivered), note=note)
            return len(run.delivered) >= JOBS

        stack.wait(is_done, f"the jobs of {run.task}")


def table(runs: list[Run]) -> Table:
    result = Table("", box=box.ROUNDED, title="Counted by the downstream")
    for heading in ("Delivered", "Calls", "429s", "Peak a second", "Time taken"):
        result.add_column(heading, justify="right")
    for run in runs:
        refused = f"[{'red' if run.refused else 'green'}]{len(run.refused)}"
        counts = [str(len(run.delivered)), str(len(run.calls)), refused, str(run.peak)]
        result.add_row(run.title, *counts, f"{run.seconds:.1f} s")
    return result


@click.command()
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="out",
    show_default=True,
    help="The folder for demo.png and adaptive.png.",
)
def main(out: Path) -> None:
    """Send one burst four ways, follow a changing capacity, and show what the downstream saw."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.BadParameter(f"{out}: {error.strerror}.", param_hint="--out") from None
    runs = plan()
    console.print(f"[bold]{JOBS} jobs at once, four times, on 3 workers of 2 processes.")
    console.print(f"The downstream takes {MAIL_RATE} calls a second, and {MAIL_BURST} at once.\n")
    with stoppable_stack() as stack:
        with console.status("Starting Redis, the downstream and the workers"):
            stack.start()
        os.environ.update(stack.env)  # This process is the producer.
        for run in runs:
            play(stack, run)
        console.print("\n[bold]Now no limit is known, and the capacity halves and then doubles.\n")
        adaptive = changing.play(stack, console)
    console.print("", table([*runs, adaptive]))
    draw(runs, out / "demo.png")
    changing_picture.draw(adaptive, out / "adaptive.png")
    pictures = f"{out / 'demo.png'} and {out / 'adaptive.png'}"
    console.print(f"\nThe pictures are in {pictures}", markup=False, soft_wrap=True)
    console.print("Next, watch and steer the backlog in Flower: [bold]make live")


if __name__ == "__main__":
    main()

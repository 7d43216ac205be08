"""Sends bursts of jobs as fast as it can. It knows nothing of any limit."""

import itertools
import time

import click
from kombu.exceptions import OperationalError

from workers import llm, mail

USERS = ["user-1", "user-2", "user-1", "user-3", "user-1", "user-4"]  # One is greedy.
# Each of these bursts takes about 20 s to drain.
USUAL_BURSTS = {"send_evenly": 500, "send_in_bursts": 500, "complete": 80}
OTHER_TASKS = ["send_in_batches", "send_unthrottled"]


def send(task: str, number: int) -> None:
    if task == "complete":
        llm.complete.delay(USERS[number % len(USERS)], f"Summarise support ticket {number}.")
    else:
        getattr(mail, task).delay(f"reader-{number}@example.com")


@click.command()
@click.argument("tasks", nargs=-1, type=click.Choice([*USUAL_BURSTS, *OTHER_TASKS]))
@click.option("--jobs", type=click.IntRange(min=1), help="Jobs in each task's burst.")
@click.option("--every", type=click.IntRange(min=1), help="Repeat after this many seconds.")
def main(tasks: tuple[str, ...], jobs: int | None, every: int | None) -> None:
    """Send a burst to each task named, or else to three that build up a backlog."""
    numbers = itertools.count(1)
    while True:
        for task in tasks or USUAL_BURSTS:
            count = jobs or USUAL_BURSTS.get(task, 500)
            try:
                for number in itertools.islice(numbers, count):
                    send(task, number)
            except OperationalError as error:
                raise click.ClickException(
                    f"No broker: {error} Start Redis, or set CELERY_BROKER_URL."
                ) from None
            click.echo(f"Sent {count} jobs to {task}.")
        if every is None:
            return
        time.sleep(every)


if __name__ == "__main__":
    main()

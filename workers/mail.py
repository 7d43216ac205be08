"""One job, four ways. The mail service takes 25 calls a second, and up to 50 at once.

Each task has an account of its own there. Tasks that share an account share a named rule.
"""

from celery import Task

from throttle import Batch, RetryAfter, TokenBucket, throttled
from workers.app import app
from workers.client import TooManyRequests, post

# mypy: allow-untyped-decorators


@app.task(autoretry_for=[ConnectionError], retry_backoff=True)
@throttled("25/s")
def send_evenly(to: str) -> None:
    """A leaky bucket: one call every 40 ms, over all workers."""
    deliver("evenly", to)


@app.task(autoretry_for=[ConnectionError], retry_backoff=True)
@throttled(TokenBucket("25/s", burst=40))
def send_in_bursts(to: str) -> None:
    """A token bucket: after a quiet spell the first 40 go at once."""
    deliver("in-bursts", to)


@app.task(autoretry_for=[ConnectionError], retry_backoff=True)
@throttled("5/s", batch=Batch(50))
def send_in_batches(to: list[str]) -> None:
    """Each job is sent with one address. One call takes all that wait, up to 50."""
    deliver("in-batches", to)


def deliver(account: str, to: str | list[str]) -> None:
    try:
        post("/mail", account=account, to=to)
    except TooManyRequests as refusal:
        # Every worker stops, and this job keeps its place. It spends no Celery retry.
        raise RetryAfter(refusal.retry_after) from None


@app.task(bind=True, max_retries=None, autoretry_for=[ConnectionError], retry_backoff=True)
def send_unthrottled(self: Task, to: str) -> None:
    """For comparison: each job finds the limit for itself, and retries when it is told to."""
    try:
        post("/mail", account="unthrottled", to=to)
    except TooManyRequests as refusal:
        raise self.retry(countdown=int(refusal.retry_after or 1)) from None

"""Three ways for jobs to write a row each to PostgreSQL."""

from __future__ import annotations

from functools import cache
from typing import Any

from benchmarks.contenders import PLAIN, Setup
from benchmarks.figures import OURS

BATCHES = "celery-batches"
SIZE = 500
# The server itself notes which statement wrote each row, and when.
SCHEMA = """
CREATE TABLE rows (
    name text, number int,
    backend int DEFAULT pg_backend_pid(), written timestamptz DEFAULT statement_timestamp()
)
"""
ONE = "INSERT INTO rows (name, number) VALUES (%s, %s)"
MANY = "INSERT INTO rows (name, number) SELECT * FROM unnest(%s::text[], %s::int[])"


def declare(app: Any, setup: Setup) -> None:
    from harness.postgres import connect

    connection = cache(connect)  # One for each pool process.

    def insert_one(user: str, number: int) -> None:
        connection(setup.database).execute(ONE, (user, number))

    def insert_many(user: list[str], number: list[int]) -> None:
        connection(setup.database).execute(MANY, (user, number))

    def insert_requests(requests: list[Any]) -> None:
        insert_many([each.args[0] for each in requests], [each.args[1] for each in requests])

    if setup.contender == PLAIN:
        app.task(name="job")(insert_one)
    elif setup.contender == OURS:
        from throttle import Batch, throttled

        app.task(name="job")(throttled(f"{setup.per_second}/s", batch=Batch(SIZE))(insert_many))
    else:
        from celery_batches import Batches  # type: ignore[import-untyped]

        app.conf.worker_prefetch_multiplier = SIZE  # A batch must fit into the prefetch window.
        app.task(name="job", base=Batches, flush_every=SIZE, flush_interval=1)(insert_requests)

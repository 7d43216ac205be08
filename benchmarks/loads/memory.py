"""Redis memory for a held job with small arguments."""

from __future__ import annotations

from collections.abc import Iterator

from celery import Celery

from benchmarks.backlog import Backlog
from benchmarks.bench import Bench
from benchmarks.envelopes import Envelopes, push, user
from benchmarks.figures import OURS, Figure, Measure
from benchmarks.meters import redis_memory
from throttle import LeakyBucket

BYTES = Measure("bytes/job", "less")
ONE_LINE = f"{OURS}, one line"
TEN_A_KEY = f"{OURS}, 10 jobs a key"
ONE_A_KEY = f"{OURS}, one job a key"


def held(bench: Bench, count: int, key: str | None, users: int) -> float:
    backlog = Backlog(bench, LeakyBucket("1/s", key=key), users=users)
    backlog.fill(1)  # It loads the script.
    before = redis_memory(backlog.server)
    backlog.fill(count)
    return (redis_memory(backlog.server) - before) / count


def in_broker(bench: Bench, count: int) -> float:
    server = bench.redis()
    envelopes = Envelopes(bench.enter_context(Celery("bench", broker=server.url)), server)
    before = redis_memory(server)
    push(server, [envelopes.for_broker("job", (user(n), n)) for n in range(count)])
    return (redis_memory(server) - before) / count


def run(bench: Bench) -> Iterator[Figure]:
    count = bench.size(20_000, 2000)
    yield BYTES.of(ONE_LINE, held(bench, count, None, count), at_most=600)
    yield BYTES.of(TEN_A_KEY, held(bench, count, "user", count // 10), at_most=600)
    yield BYTES.of(ONE_A_KEY, held(bench, count, "user", count), at_most=800)
    yield BYTES.of("the broker's own list", in_broker(bench, count))

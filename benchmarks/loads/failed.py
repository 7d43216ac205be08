"""100,000 failed jobs beside 1,000,000 held: listing, dropping and replaying."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.backlog import BATCH, Backlog, unbound
from benchmarks.bench import Bench
from benchmarks.envelopes import user
from benchmarks.figures import OURS, Figure, Measure
from benchmarks.loads.million import ANSWER, SLOW_MICROS, longest, milliseconds
from benchmarks.meters import redis_memory, slow_calls
from throttle.store.poll import Release, Report
from throttle.store.wire.failures import Failure, Keeping

MEMORY = Measure("Redis bytes/failed job")
FAILURE = Failure("rejected", "Reject: ('The host answered 410 Gone', False)")


def fail(backlog: Backlog, count: int) -> None:
    """Claim so many jobs, and give them up."""
    released: list[Release] = []
    for done in range(0, count, BATCH):
        answer = backlog.session.poll(Report(released=released), [], min(BATCH, count - done))
        released = [Release(job.token, "failed", failure=FAILURE) for job in answer.claims]
    backlog.session.poll(Report(released=released), [], 0)


def looking(bench: Bench, backlog: Backlog) -> Iterator[Figure]:
    failed = backlog.throttler.failed
    after = failed(limit=1000)[10]
    asks: dict[str, Callable[[], object]] = {
        "a page of 100": failed,
        "a later page of one task": partial(failed, "job", after=after, reason="rejected"),
        "one key's": partial(failed, "job", key=user(3)),
        "status": backlog.throttler.status,
    }
    with slow_calls(backlog.server, 0) as calls:
        times = bench.interleave({name: partial(milliseconds, x) for name, x in asks.items()}, 21)
    for name, own in times.items():
        yield replace(ANSWER.of(name, own, at_most=100), case="Looking")
    yield from _from_slowlog("looking", calls)


def _from_slowlog(subject: str, calls: list[float]) -> Iterator[Figure]:
    return (replace(each, case="From SLOWLOG") for each in longest(subject, calls, 20))


def run(bench: Bench) -> Iterator[Figure]:
    held, count = bench.size(1_000_000, 1000), bench.size(100_000, 200)
    backlog = Backlog(bench, unbound(), unbound("user"), users=held // 10)
    throttler, extra = backlog.throttler, count // 20
    backlog.session = backlog.tasks.join(keeping=Keeping(most=count))
    backlog.fill(held)
    before = redis_memory(backlog.server)
    fail(backlog, count)
    backlog.fill(count)
    if (kept := throttler.status()[0].failed) != count:
        raise RuntimeError(f"The store kept {kept} failed jobs of {count}.")
    yield MEMORY.of(OURS, (redis_memory(backlog.server) - before) / count)
    yield from looking(bench, backlog)

    with slow_calls(backlog.server, SLOW_MICROS) as calls:
        fail(backlog, extra)
    yield from _from_slowlog(f"claim, keep and drop {BATCH}", calls)
    with slow_calls(backlog.server, SLOW_MICROS) as calls:
        replayed = throttler.replay()
    if replayed != count:
        raise RuntimeError(f"replay took {replayed} jobs of {count}.")
    yield from _from_slowlog("replay", calls)

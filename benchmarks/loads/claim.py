"""One call that releases one job and claims the next, under a `LeakyBucket` with a backlog."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import replay
from benchmarks.backlog import Backlog, Clock
from benchmarks.bench import Bench
from benchmarks.figures import OURS, REDIS_CPU, Figure, Measure
from throttle import LeakyBucket

COMMANDS = Measure("commands/call")


def scene(bench: Bench, recording: replay.Recording) -> None:
    count, clock = bench.size(1000, 200), Clock()
    backlog = Backlog(bench, LeakyBucket("100/s", margin=0), users=1000, clock=clock)
    backlog.fill(count + 200)
    backlog.claim(1)
    recording.begin()
    for _ in range(count):
        clock.now += 0.010001
        backlog.claim(1)


def run(bench: Bench) -> Iterator[Figure]:
    found = bench.interleave({OURS: replay.player(bench, replay.record(bench, scene))})[OURS]
    yield REDIS_CPU.of(OURS, [each.micros / each.calls for each in found])
    yield COMMANDS.of(OURS, [each.commands / each.calls for each in found])

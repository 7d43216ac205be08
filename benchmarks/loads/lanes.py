"""A release and claim at 100/s beside 2,999 blocked lanes, and beside 2.

Each blocked lane is a task with a spent `1/h` rule of its own, and a job waiting.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from benchmarks import replay
from benchmarks.backlog import BATCH, Backlog, Clock
from benchmarks.bench import Bench
from benchmarks.figures import OURS, Figure, Measure, ratios
from throttle import LeakyBucket, throttled

LANES = Measure("lanes")
MICROS = Measure("Redis CPU µs/call")
IN_SMALL = Measure("with 3 lanes")
RATIO = Measure("CPU ÷ CPU with 3 lanes")
STARTED = Measure("% of due jobs claimed")


def scene(lanes: int, bench: Bench, recording: replay.Recording) -> None:
    count = bench.size(1000, 100)
    clock, others = Clock(), {f"other{n}": throttled("1/h") for n in range(lanes - 1)}
    backlog = Backlog(bench, LeakyBucket("100/s", margin=0), users=1000, clock=clock, others=others)
    backlog.tasks.hold(backlog.session, others)
    while backlog.poll([], BATCH).claims:
        pass
    backlog.tasks.hold(backlog.session, others)
    backlog.fill(count + 200)
    for _ in range(lanes // 20):  # It learns what is blocked.
        backlog.poll([], 1)
    recording.begin()
    for _ in range(count):
        clock.now += 0.010001
        recording.starts += len(backlog.poll([], 1).claims)
    recording.due = count


def run(bench: Bench) -> Iterator[Figure]:
    sizes = {"large": bench.size(3000, 100), "small": 3}
    made = {size: replay.record(bench, partial(scene, lanes)) for size, lanes in sizes.items()}
    found = bench.interleave({size: replay.player(bench, made[size]) for size in made}, rounds=3)
    many, few = ([each.micros / each.calls for each in found[size]] for size in sizes)
    yield LANES.of(OURS, sizes["large"])
    yield MICROS.of(OURS, many)
    yield IN_SMALL.of(OURS, few)
    yield RATIO.of(OURS, ratios(many, few), at_most=1.5)
    yield STARTED.of(OURS, 100 * made["large"].starts / made["large"].due, at_least=100)

"""The jobs a second that fill one Redis, with 50 dispatchers over 200 paced rules.

Simulated dispatchers of 2 slots run jobs of 1 ms. Each rule is a task's own 5/s, and their starts
are spread evenly. The figure is the jobs that the replay starts in a second of Redis's CPU time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from benchmarks import replay
from benchmarks.backlog import Clock, Tasks
from benchmarks.bench import Bench
from benchmarks.figures import OURS, Figure, Measure
from benchmarks.fleet import Fleet
from throttle import LeakyBucket, throttled

SATURATES = Measure("jobs/s at a full core")
CALLS = Measure("script calls/start")
STARTED = Measure("% of due jobs claimed")
CASES: Sequence[tuple[str, int]] = (("50 queues", 50), ("10 queues", 10), ("One queue", 1))
RATE = 5


def scene(queues: int, bench: Bench, recording: replay.Recording) -> None:
    rules, dispatchers, each = bench.size((200, 50, 2), (20, 10, 2))
    queues = min(queues, dispatchers)
    clock, names = Clock(), [f"task{n}" for n in range(rules)]
    decorators = {name: throttled(LeakyBucket(f"{RATE}/s", margin=0)) for name in names}
    tasks = Tasks(bench, decorators, clock)
    sessions = [tasks.join(f"queue{n % queues}") for n in range(dispatchers)]
    fleet, intake = Fleet(bench, tasks, clock, sessions), tasks.join("intake")
    for n, name in enumerate(names):
        tasks.hold(intake, [name] * (each + 3), f"queue{n % queues}")
        fleet.run(1 / RATE / rules)
    recording.begin()
    recording.starts, recording.due = fleet.run(each / RATE), each * rules


def measure(bench: Bench, queues: int) -> Iterator[Figure]:
    made = replay.record(bench, partial(scene, queues))
    found = bench.interleave({OURS: replay.player(bench, made)}, rounds=3)[OURS]
    yield SATURATES.of(OURS, [made.starts / each.micros * 1e6 for each in found])
    yield CALLS.of(OURS, found[0].calls / made.starts)
    yield STARTED.of(OURS, 100 * made.starts / made.due)


def run(bench: Bench) -> Iterator[Figure]:
    for case, queues in bench.size(CASES, CASES[1:]):
        yield from (replace(figure, case=case) for figure in measure(bench, queues))

"""A release and claim under an `AnyOf` of 64 keys, and of 2.

The keys all have room; or all are full, at 100 starts a second together; or they are full buckets
of tokens, and the jobs cost from 1 to 20; or all but one have their one `Concurrency` permit out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import replay
from benchmarks.backlog import Backlog, Clock
from benchmarks.bench import Bench
from benchmarks.contenders import UNBOUND
from benchmarks.figures import OURS, Figure, Measure, ratios
from throttle import AnyOf, Concurrency, LeakyBucket, Rule, TokenBucket
from throttle.store.poll import Report

MICROS = Measure("Redis CPU µs/job")
WITH_TWO = Measure("with 2 keys")
RATIO = Measure("CPU ÷ CPU with 2 keys")
COMMANDS = Measure("commands/job")
COMMANDS_WITH_TWO = Measure("commands with 2 keys")


def cost(number: int) -> int:
    return 1 + number * 7919 % 97 % 20


RULES: dict[str, Callable[[AnyOf, int], Rule]] = {
    "with room": lambda pool, _: TokenBucket(f"{UNBOUND}/s", burst=UNBOUND, key=pool),
    "full": lambda pool, keys: LeakyBucket(f"100/{keys}s", key=pool, margin=0),
    "with costs": lambda pool, keys: TokenBucket(f"1000/{keys}s", burst=20, key=pool, cost=cost),
    "with permits": lambda pool, _: Concurrency(1, key=pool),
}


def scene(name: str, keys: int, bench: Bench, recording: replay.Recording) -> None:
    count, clock = bench.size(400, 30), Clock()
    rule = RULES[name](AnyOf(*(f"region-{n}" for n in range(keys))), keys)
    backlog = Backlog(bench, rule, users=1000, clock=clock)
    backlog.fill(count + 200)
    if isinstance(rule, Concurrency):
        backlog.session.poll(Report(), [], keys - 1)

    def start(jobs: int) -> None:
        while jobs:
            answer = backlog.poll([], 1)
            jobs -= len(answer.claims)
            clock.now += 0.01 if isinstance(rule, Concurrency) else answer.due + 1e-5

    start(2 * keys + 4)  # Until the bursts are spent.
    recording.begin()
    start(count)
    recording.starts = count


def run(bench: Bench) -> Iterator[Figure]:
    for name in RULES:
        made = {keys: replay.record(bench, partial(scene, name, int(keys))) for keys in ("64", "2")}
        found = bench.interleave({x: replay.player(bench, made[x]) for x in made}, rounds=5)
        many, few = ([each.micros / made[x].starts for each in found[x]] for x in made)
        subject = f"{OURS}, {name}"
        yield MICROS.of(subject, many)
        yield WITH_TWO.of(subject, few)
        yield RATIO.of(subject, ratios(many, few), at_most=3)
        yield COMMANDS.of(subject, found["64"][0].commands / made["64"].starts)
        yield COMMANDS_WITH_TWO.of(subject, found["2"][0].commands / made["2"].starts)

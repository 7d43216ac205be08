"""10,000 keys on a Cluster of 3 masters, in `Shard(ways=24)` and in one slot.

One worker takes a job for each key from a separate broker. In the first case all are held under a
pause and then drained, and in the second each starts as it comes. A node's share is a third of the
sum. The CPU time includes what the nodes spend on the Cluster's own traffic. Each case has six
rounds, since a single round's ratio can be off by half.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.contenders import OUR_KEYS, Setup
from benchmarks.figures import OURS, REDIS_CPU, Figure, Measure, ratios
from benchmarks.meters import redis_cpu, redis_memory
from benchmarks.site import Site
from harness.processes import wait_for
from harness.redis_groups import cluster, cluster_url
from harness.redis_server import RedisServer

SHARDED, ONE_SLOT = f"{OURS}, 24 ways", f"{OURS}, one slot"
CPU_SHARE = Measure("busiest node's CPU ÷ its share")
MEMORY_SHARE = Measure("busiest node's memory ÷ its share")
TIMES_ONE_SLOT = Measure("CPU ÷ one slot's")
HELD, PASSING = "Held, then drained", "Started as they come"


class Use(NamedTuple):
    """By node: microseconds for each job, and bytes while all were held."""

    cpu: list[float]
    memory: list[float]


def trial(site: Site, nodes: list[RedisServer], count: int, is_held: bool) -> Use:
    expected, memory = site.count() + count, [-float(redis_memory(node)) for node in nodes]
    if is_held:
        site.throttler.pause("job")
    cpu = [redis_cpu(node) for node in nodes]
    site.burst("job", count)
    if is_held:  # The broker is asked, since asking the store would cost it CPU time.
        wait_for(lambda: not site.server.client.exists("celery", "unacked"), "the intake", 120)
        memory = [before + redis_memory(node) for before, node in zip(memory, nodes, strict=True)]
        site.throttler.resume("job")
    site.wait_starts(expected, timeout=120)
    spent = [(redis_cpu(node) - x) / count * 1e6 for x, node in zip(cpu, nodes, strict=True)]
    return Use(spent, memory)


def over_share(values: list[float]) -> float:
    return max(values) * len(values) / sum(values)


def figures(found: dict[str, list[Use]], is_held: bool) -> Iterator[Figure]:
    sums = {name: [sum(each.cpu) for each in uses] for name, uses in found.items()}
    for name in found:
        yield REDIS_CPU.of(name, sums[name])
    yield TIMES_ONE_SLOT.of(SHARDED, ratios(sums[SHARDED], sums[ONE_SLOT]), at_most=1.3)
    yield CPU_SHARE.of(SHARDED, [over_share(each.cpu) for each in found[SHARDED]], at_most=1.25)
    if is_held:
        shares = [over_share(each.memory) for each in found[SHARDED]]
        yield MEMORY_SHARE.of(SHARDED, shares, at_most=1.25)


def run(bench: Bench) -> Iterator[Figure]:
    count, sites = bench.size(10_000, 300), {}
    for name, ways in ((SHARDED, 24), (ONE_SLOT, 0)):
        nodes = bench.enter_context(cluster(bench.folder(), config="slowlog-log-slower-than -1\n"))
        site = Site(bench, Setup(OUR_KEYS, store=cluster_url(nodes), ways=ways))
        site.wait_settled(ways)
        site.drain("job", bench.size(500, 10))
        sites[name] = partial(trial, site, nodes, count)
    for case in (HELD, PASSING):
        trials = {name: partial(each, case == HELD) for name, each in sites.items()}
        found = bench.interleave(trials, rounds=6, warm_up=0)
        yield from (replace(each, case=case) for each in figures(found, case == HELD))

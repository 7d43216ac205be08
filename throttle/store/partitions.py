"""Names for the parts of the store.

A partition is one hash slot's worth: a whole store of its own, under its own prefix. The main one
is named "", and each way of a shard `<name>/<ways>/<way>`. A rule's home is the partitions that
its keys are spread over: "" again, or `<name>/<ways>`.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from zlib import crc32

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from throttle.errors import InvalidJob
from throttle.rules.shards import Shard
from throttle.store.wire.tokens import ALL, to_text, to_token

MAIN = ""


@lru_cache(maxsize=1024)
def home_of(shard: Shard | None) -> str:
    return f"{to_token(shard.name)}/{shard.ways}" if shard else MAIN


@lru_cache(maxsize=1024)
def shard_of(home: str) -> Shard | None:
    name, _, ways = home.rpartition("/")
    return Shard(to_text(name), int(ways)) if home else None


def home_at(partition: str) -> str:
    return partition.rpartition("/")[0]


@lru_cache(maxsize=1024)
def partitions_of(home: str) -> tuple[str, ...]:
    shard = shard_of(home)
    return tuple(f"{home}/{way}" for way in range(shard.ways)) if shard else (MAIN,)


def partition_of(home: str, key: str) -> str:
    """Return where one key's limiter lives. `key` is a token. This is part of the stored format."""
    partitions = partitions_of(home)
    return partitions[crc32(key.encode()) % len(partitions)]


def partitions_for(home: str, key: str | None) -> tuple[str, ...]:
    """Return where a control belongs: one for all keys goes to every way."""
    return partitions_of(home) if key is None or key == ALL else (partition_of(home, key),)


def shared_partition(home: str, keys: Iterable[str]) -> str:
    """Return the partition of a job's or a caller's keys. One that spends nothing has none."""
    found = {partition_of(home, key) for key in keys} or {partitions_of(home)[0]}
    if len(found) > 1:
        raise InvalidJob(
            f"This job's rules gave different keys, which {shard_of(home)} puts in different "
            "slots. Make their key= give one value for one job."
        )
    return found.pop()


def escape_braces(text: str) -> str:
    """Cluster takes a key's first `{` for the start of its hash tag."""
    return text.replace("{", "%7B").replace("}", "%7D") if "{" in text else text


def prefix_of(main_prefix: str, partition: str) -> str:
    """Return what a shard's keys begin with. Its end tells the Lua that it is in a shard.

    The hash tag is salted until way `i` of `n` falls in the `i`-th `n`-th of Cluster's slots. Left
    to chance, 24 ways on 3 nodes would often give one node half of them.
    """
    outer, _, tag = main_prefix.removesuffix("}:").rpartition("{")
    ways, way = map(int, partition.split("/")[-2:])
    tags = (f"{tag}/{partition}/{salt}" for salt in count())
    fit = next(x for x in tags if key_slot(x.encode()) * ways // REDIS_CLUSTER_HASH_SLOTS == way)
    return f"{escape_braces(outer)}{{{fit}}}:shard:"


def former_prefix_of(main_prefix: str, partition: str) -> str | None:
    """Return where format 1 put a way, if that differs: it kept `global_keyprefix`'s braces."""
    outer = main_prefix.rpartition("{")[0]
    own = prefix_of(main_prefix, partition).removeprefix(escape_braces(outer))
    return outer + own if "{" in outer else None


def describe_home(home: str) -> str:
    return str(shard_of(home) or "the main store")


def describe_partitions(partitions: Iterable[str]) -> list[str]:
    """Name partitions for a person, a shard's together."""
    ways: dict[str, list[int]] = {}
    for each in sorted(set(partitions)):
        ways.setdefault(home_at(each), []).append(int(each.rpartition("/")[2] or 0))
    found = []
    for home, some in ways.items():
        shard = shard_of(home)
        if shard is None:
            found.append("the main store")
        elif len(some) == shard.ways:
            found.append(f"shard {shard.name}")
        else:
            found.append(f"{len(some)} of the {shard.ways} ways of shard {shard.name}")
    return found

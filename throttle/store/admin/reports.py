"""What the store knows of: rules, lanes, workers, queues and the jobs next in line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from throttle.rules.limits import Limit
from throttle.shards.map import ShardMap
from throttle.store.admin.controls import Part
from throttle.store.admin.snapshots import (
    HeldJob,
    QueueStatus,
)
from throttle.store.connection.script import FAULTS, Store
from throttle.store.stores import Stores
from throttle.store.wire.jobs import Job, id_token
from throttle.store.wire.placement import decode_limit
from throttle.store.wire.pools import read_pool
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token

QUEUES_A_CALL = 20


@dataclass(frozen=True)
class Lane:
    id: str
    queue: str
    task: str
    rules: list[tuple[str, bool]]  # Each name, and whether it has a key.
    held: int
    priority: int
    is_fair: bool
    per_host: frozenset[str]  # Those of its rules whose key is the machine.
    pools: Mapping[str, tuple[str, ...]] = field(hash=False)  # For those under AnyOf, the tokens.
    partition: str


@dataclass(frozen=True)
class Workers:
    """Live workers that declare the same."""

    queues: frozenset[str]
    tasks: frozenset[str]
    hosts: frozenset[str]
    slots: int  # 0 if that is unknown.
    busy: int
    count: int
    rate_limited: frozenset[str]  # Tasks whose `rate_limit` now keeps a job from one of them.


@dataclass(frozen=True)
class Catalogue:
    limits: dict[str, Limit]
    tasks: dict[str, list[str]]  # The names of each one's rules.
    lanes: list[Lane]
    clock_behind: float
    map: ShardMap | None = None  # From the main partition.
    used: frozenset[str] = frozenset()  # From a shard: the rules that it has counted anything for.
    marks: frozenset[str] = frozenset()  # These two are for hidden keys. See limits/hiding.lua.
    salt: str | None = None
    keys: frozenset[tuple[str, str]] = frozenset()  # Each rule with each source of its keys.
    successors: frozenset[tuple[str, str]] = frozenset()  # Each unused rule with its replacement.


def all_pages(store: Store, call: str) -> list[dict[str, Any]]:
    """See lua/base/pages.lua."""
    pages = [store.call(call, {})[0]]
    while "next" in pages[-1]:
        pages.append(store.call(call, {"next": pages[-1]["next"]})[0])
    return pages


def _merged(pages: list[dict[str, Any]], part: str) -> dict[str, Any]:
    return {name: value for page in pages for name, value in dict(page[part]).items()}


def catalogue(store: Store) -> Catalogue:
    pages = all_pages(store, "catalogue")
    tasks = {
        to_text(task): [*map(to_text, dict.fromkeys(names))]
        for task, names in _merged(pages, "tasks").items()
    }
    lanes = {
        lane["id"]: Lane(
            lane["id"],
            to_text(lane["queue"]),
            to_text(lane["task"]),
            [(to_text(name), keyed) for name, keyed in lane["rules"]],
            lane["held"],
            lane["priority"],
            lane["fair"],
            frozenset(map(to_text, lane["per_host"])),
            read_pool(lane.get("pool")),
            store.partition,
        )
        for page in pages
        for lane in page["lanes"]
    }
    last = pages[-1]
    return Catalogue(
        limits={to_text(name): decode_limit(x) for name, x in _merged(pages, "rules").items()},
        tasks=tasks,
        lanes=list(lanes.values()),
        clock_behind=last["behind"] / 1e6,
        map=ShardMap.read(last["map"]) if "map" in last else None,
        used=frozenset(to_text(name) for page in pages for name in page["used"]),
        marks=frozenset(mark for page in pages for mark in page["marks"]),
        salt=last.get("salt"),
        keys=frozenset(
            (to_text(name), source)
            for page in pages
            for name, sources in dict(page["keys"]).items()
            for source in sources
        ),
        successors=frozenset(
            (to_text(old), to_text(new)) for old, new in _merged(pages, "successors").items()
        ),
    )


def workers(store: Store) -> list[Workers]:
    groups = _merged(all_pages(store, "workers"), "groups").values()
    tasks = {
        code: frozenset(map(to_text, store.call("workers", {"code": code})[0]["tasks"]))
        for code in {group["code"] for group in groups}
    }
    return [
        Workers(
            frozenset(map(to_text, group["queues"])),
            tasks[group["code"]],
            frozenset(group["hosts"]),
            group["slots"],
            group["busy"],
            len(group["hosts"]),
            frozenset(map(to_text, group["rate_limited"])),
        )
        for group in groups
    ]


def queue_statuses(store: Store, queues: Iterable[str]) -> list[tuple[QueueStatus, list[str]]]:
    """Return each queue's status, and its tasks with endings that no worker has taken."""
    pages, held, ready = all_pages(store, "queues"), Counter[str](), set()
    for lane in _merged(pages, "lanes").values():
        held[lane["queue"]] += lane["held"]
        if lane["ready"]:
            ready.add(lane["queue"])
    names = sorted({*map(to_token, queues), *held, *(x for page in pages for x in page["names"])})
    described = [
        store.call("queues", {"queues": names[start : start + QUEUES_A_CALL]})[0]
        for start in range(0, len(names), QUEUES_A_CALL)
    ]
    return [
        (
            QueueStatus(
                to_text(name),
                held[name],
                each["workers"],
                (name in ready or bool(each["ended"])) and not each["idle"],
            ),
            [to_text(task) for task in each["ended"]],
        )
        for name, each in sorted(_merged(described, "queues").items())
    ]


def next_jobs(
    stores: Stores, parts: list[Part], limit: int, describe: Callable[[Job], tuple[str, str]]
) -> list[HeldJob]:
    """`describe` gives a job's `args` and `kwargs`."""
    entries = {
        (part.partition, each["id"]): each
        for part in parts
        for each in stores[part.partition].call("jobs", part.encode() | {"limit": limit})[0]["jobs"]
    }

    def turn(place: tuple[str, str]) -> tuple[Any, ...]:
        each = entries[place]
        return max(0, -each["age"]), each["priority"], each["place"], -each["age"], each["id"]

    wanted, found = sorted(entries, key=turn)[:limit], {}
    for partition in dict(wanted):
        ids = [job_id for own, job_id in wanted if own == partition]
        while ids:  # A call reads only so many bytes.
            page, blobs = stores[partition].call("read_jobs", {"ids": ids[:200]})
            for job_id, each in zip(ids, page["jobs"], strict=False):
                if each:
                    job, place = Job.read(each, blobs), entries[partition, job_id]["place"]
                    found[partition, job_id] = _held_job(job, *describe(job), place, each)
            ids = ids[len(page["jobs"]) :]
    return [found[place] for place in wanted if place in found]


def job_by_task_id(
    store: Store, task_id: str, describe: Callable[[Job], tuple[str, str]]
) -> HeldJob | None:
    if not (where := store.call("explain", {"task_id": id_token(task_id)})[0]):
        return None
    page, blobs = store.call("read_jobs", {"ids": [where["id"]]})
    if not (found := page["jobs"][0]):
        return None
    job = Job.read(found, blobs)
    return _held_job(job, *describe(job), where["place"], found)


def _held_job(job: Job, args: str, kwargs: str, place: int, found: dict[str, Any]) -> HeldJob:
    keys = {to_text(x["rule"]): from_token(x["key"]) for x in found["demands"] if x["key"] != ALL}
    waited, due_in = max(0, found["age"]) / 1e6, max(0, -found["age"]) / 1e6
    return HeldJob(job.task_id, job.task, job.queue, args, kwargs, keys, place, waited, due_in)


def server_info(store: Store) -> dict[str, Any]:
    """Return `INFO` of the server that has our keys. Hosted Redis often forbids `CONFIG`."""
    try:
        return dict(store.node.info())
    except FAULTS as error:
        raise store.unavailable(error) from error


def throttles_any(store: Store, tasks: Iterable[str]) -> bool:
    """Whether the store may hold jobs of one of these tasks. It writes nothing to the store."""
    try:
        if store.client.exists(f"{store.prefix}shards"):
            return True
        throttled: Any = store.client.hkeys(f"{store.prefix}task_specs")
        unmigrated: Any = store.client.hkeys(f"{store.prefix}plans")  # Each is `<queue>|<task>`.
        throttled += [each.partition(b"|")[2] for each in unmigrated]
    except FAULTS as error:
        raise store.unavailable(error) from error
    finally:
        store.close()
    return not {to_text(each.decode()) for each in throttled}.isdisjoint(tasks)

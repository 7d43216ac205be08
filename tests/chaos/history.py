"""What happened in a chaos run, kept in a file that the product knows nothing of.

sent        job, task, key, cost, acks_late, may_drop, may_merge; `bad` if it cannot be read, and
            `doomed` if it fails until it is replayed
stored      job: `enqueue_many` accepted it
uncertain   job: `enqueue_many` lost the reply
delivered   job, worker: the broker handed it over, and waits for an ack
acked       job, worker
offered     job, worker: a poll is about to bring it to the store
claimed     job, worker: Celery got it from the store
accepted    job, worker: the pool began on it, which to Celery is its start
start, end  job, worker, run: the task's body, with its `host` and its code's `version`; `deferred`
            if it ended in RetryAfter, and `is_rider` for all but the first job of a batch
            A job with checkpoints has the `page` that is next, and is also `deferred` by `spend`.
followed    job, worker: the store has answered its `follow`
entered     job, worker, run: an `acquire` block or a `spend`, of this kind of `caller`
left        job, worker, run
failed      job, worker, error
revoked     job, worker
listed      job, reason: it was among the store's failed jobs at the end
signal      name, rule
slow_poll   worker, round_trip: the shorter of its last two with one partition
stall       worker, pid, until: that process stood still
fault       name, worker, until, and `effects`: any of those below
released    worker: it runs the last release
problem     text: what the run itself found wrong
finished    jobs, hung: the run came to its end, and had killed so many workers that hung

A `start` or an `entered` has the `region` that its AnyOf gave it.
It was at most `late` seconds after the moment that its permit was for. The
permit had this `age` when process `pid` was ready to begin, having asked for so many `grants`.
A job has the `lifetime` that the product gave its permit, and a block its caller's `round_trip`.
The last release's workers record only a job's `late`, and when a block `asked`.
"""

import json
import os
import re
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace

# What a fault does to its worker.
KILLS = "kills running tasks"
FORGETS = "loses word of what has just started"
DISCONNECTS = "cuts the broker's connection"
FREEZES = "freezes"
# What it does to the store.
LOSES_WRITES = "loses the last writes"

_encode = json.JSONEncoder(separators=(",", ":")).encode


@cache
def _open(path):
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def write(path, kind, **fields):
    os.write(_open(path), f"{_encode({'kind': kind, 'time': time.time(), **fields})}\n".encode())


def _whole_event(line):
    """A kill can end a write at the edge of a page. The next event then follows on that line."""
    return line[line.rindex(b'{"kind":') :]


def parse(line):
    return SimpleNamespace(**json.loads(line))


def latest(path, kind, **fields):
    """Return the newest such event of the last few seconds, or None."""
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2**21))
        lines = file.read().split(b"\n")[1:-1]
    wanted = [_encode({name: value})[1:-1].encode() + b"," for name, value in fields.items()]
    for line in map(_whole_event, reversed(lines)):
        if all(each in line for each in wanted) and (event := parse(line)).kind == kind:
            return event
    return None


def split(path, folder, parts):
    """Return the events of no job, and files that each have all the events of some of the jobs."""
    others, paths = [], [Path(folder, str(part)) for part in range(parts)]
    with ExitStack() as stack, open(path, "rb") as whole:
        files = [stack.enter_context(each.open("wb")) for each in paths]
        for line in map(_whole_event, whole):
            if job := re.search(rb'"job":"job(\d+)"', line):
                files[int(job[1]) % parts].write(line)
            else:
                others.append(parse(line))
    return others, paths

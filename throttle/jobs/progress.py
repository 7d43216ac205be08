"""Memory that a worker shares with its pool processes, where each notes how far its job has got.

The pool's own reports reach the worker only through its loop, which can be stuck.
"""

from __future__ import annotations

import atexit
import mmap
import os
import struct
import tempfile
from itertools import count
from typing import Any

from celery.signals import worker_process_init, worker_shutting_down

from throttle.jobs.outcomes import Outcome

CELLS = 2**17  # One for each job or batch in the pool.
SIZE = 3 * CELLS  # A byte for each cell, and after those, two for each one's count.
PATH_VARIABLE = "THROTTLE_PROGRESS_FILE"
_UNTAKEN, _TAKEN, _ENDED = range(3)
_WORKERS_CELL = 0  # It says whether the worker is shutting down.
_OUTCOMES = list(Outcome)

_memory: mmap.mmap | bytearray = bytearray(SIZE)
_numbers = count()
_in_use = {_WORKERS_CELL}


def share(is_spawned: bool) -> None:
    """Call this before the pool starts. A process that `is_spawned` inherits no memory."""
    global _memory
    if is_spawned:
        file = tempfile.NamedTemporaryFile(prefix="throttle-")  # noqa: SIM115
        atexit.register(file.close)
        file.truncate(SIZE)
        _memory = mmap.mmap(file.fileno(), 0)
        os.environ[PATH_VARIABLE] = file.name
    elif isinstance(_memory, bytearray):
        _memory = mmap.mmap(-1, SIZE)
    _memory[_WORKERS_CELL] = False


def _attach(**_: Any) -> None:
    global _memory
    if isinstance(_memory, bytearray) and (path := os.environ.get(PATH_VARIABLE)):
        with open(path, "r+b") as file:
            _memory = mmap.mmap(file.fileno(), 0)


worker_process_init.connect(_attach)


def note_shutting_down(**_: Any) -> None:
    _memory[_WORKERS_CELL] = True


worker_shutting_down.connect(note_shutting_down)  # The solo pool's loop would hear of it too late.


def is_shutting_down() -> bool:
    return bool(_memory[_WORKERS_CELL])


def open_cell() -> int:
    """Cells are used in rotation, so a process that is being killed writes to no other job's."""
    cell = next(_numbers) % CELLS
    while cell in _in_use:
        cell = next(_numbers) % CELLS
    _in_use.add(cell)
    _memory[cell] = _UNTAKEN
    note_recorded(cell, 0)
    return cell


def close_cell(cell: int) -> None:
    _in_use.discard(cell)


def note_taken(cell: int) -> None:
    _memory[cell] = _TAKEN


def note_ended(cell: int, outcome: Outcome) -> None:
    _memory[cell] = _ENDED + _OUTCOMES.index(outcome)


def note_recorded(cell: int, jobs: int) -> None:
    """Celery has recorded the ends of so many of a batch's jobs."""
    struct.pack_into("H", _memory, CELLS + 2 * cell, jobs)


def recorded(cell: int) -> int:
    return int(struct.unpack_from("H", _memory, CELLS + 2 * cell)[0])


def read(cell: int) -> tuple[bool, Outcome | None]:
    """Return whether a pool process has taken the job, and how its body ended if it has."""
    value = _memory[cell]
    return value != _UNTAKEN, _OUTCOMES[value - _ENDED] if value >= _ENDED else None

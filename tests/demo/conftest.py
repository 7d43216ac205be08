import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from harness.processes import Process, wait_for
from workers.demo.stack import ROOT


def living():
    """Return each process's id, parent and group. A zombie has ended."""
    columns = ["-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat="]
    listing = subprocess.check_output(["ps", "-A", *columns], text=True)
    rows = (line.split() for line in listing.splitlines())
    return [tuple(map(int, ids)) for *ids, state in rows if not state.startswith("Z")]


class Command(Process):
    """`python -m ...`, with the process groups that it is seen to start."""

    def __init__(self, folder, *arguments, **env):
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        env = {"TMPDIR": str(self.scratch), "PYTHONUNBUFFERED": "1", "COLUMNS": "100", **env}
        super().__init__([sys.executable, "-m", *arguments], folder / "output", env, ROOT)
        self.groups = set()

    def started(self):
        self.groups |= {
            pid for pid, parent, group in living() if (parent, group) == (self.pid, pid)
        }
        return len(self.groups)

    def survivors(self):
        return [pid for pid, _, group in living() if group in self.groups]

    def assert_nothing_is_left(self):
        wait_for(lambda: not self.survivors(), "every process to end", timeout=20)
        assert list(self.scratch.glob("throttle-example-*")) == []
        assert "Traceback" not in self.output


@pytest.fixture
def command(tmp_path):
    made = []

    def start(*arguments, **env):
        made.append(Command(tmp_path, *arguments, **env))
        return made[-1]

    yield start
    for each in made:
        each.started()
        each.kill()
        for pid in each.survivors():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        print(each.output)

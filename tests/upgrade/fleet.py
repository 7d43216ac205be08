"""A project whose processes run either this checkout's `throttle` or a release's."""

import os
import sys
import textwrap

from harness import release
from harness.processes import Process, wait_for
from tests.support.project import Project
from throttle.store.admin import integrity

OLD, NEW = "old", "new"

# Each record says which code made it, by where `throttle` was imported from.
HEAD = f"""
import throttle

CODE = {OLD!r} if throttle.__file__.startswith({str(release.FOLDER)!r}) else {NEW!r}

def note(label, **more):
    record(label, code=CODE, **more)
"""


class Fleet(Project):
    """The test's own process is a producer and an operator on the new code.

    A `code` is NEW, or the commit of a release.
    """

    def define(self, source, **settings):
        return super().define(HEAD + textwrap.dedent(source), **settings)

    def python(self, code, *arguments):
        path = [release.ROOT if code == NEW else release.fetch(code), self.folder]
        env = {"C_FORCE_ROOT": "1", "PYTHONPATH": os.pathsep.join(map(str, path))}
        log = self.folder / f"process{len(self.processes)}-{code}.log"
        self.processes.append(Process([sys.executable, *arguments], log, env, self.folder))
        return self.processes[-1]

    def call(self, code, function):
        """Run a function of the project in a process of its own."""
        return self.python(code, "-c", f"import {self.name}; {self.name}.{function}()")

    def command(self, code, *arguments):
        return self.python(code, "-m", "celery", "-A", self.name, *arguments)

    def operate(self, code, *arguments):
        """Run `celery throttle ...` to its end, and return what it printed."""
        process = self.command(code, "throttle", *arguments)
        assert process.popen.wait(60) == 0, process.output
        return process.output

    def start(self, code):
        name = f"w{len(self.processes)}@{self.id}"
        quiet = "--without-mingle", "--without-gossip", "--without-heartbeat"
        worker = self.command(code, "worker", "-n", name, "-c2", "-l", "info", *quiet)
        worker.name = name
        self.wait_ready(worker)
        return worker

    def numbers(self, label):
        return sorted(each.n for each in self.records(label))

    def wait_idle(self):
        def is_idle():
            return not any(each.held or each.running for each in self.throttler.status())

        wait_for(is_idle, "an empty store")

    def assert_sound(self):
        for store in self.throttler._connection.directory().layout.answering():
            assert integrity.check(store) == []
        for process in self.processes:
            assert "Traceback" not in process.output

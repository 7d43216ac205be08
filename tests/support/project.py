"""A Celery project in a temporary folder, with real workers, and a record of what its tasks did."""

import importlib.util
import json
import sys
import textwrap
import uuid
from types import SimpleNamespace

from harness.processes import Process, wait_for
from throttle import Throttler

PREAMBLE = """\
import json, os, time
from celery import Celery, signals
from throttle import *

app = Celery("proj", set_as_current=False)
app.conf.update({settings!r})


def record(label="", **more):
    # The product keeps no part of this record.
    line = json.dumps(dict(label=label, time=time.time(), pid=os.getpid(), **more)) + "\\n"
    with open({records!r}, "a") as file:
        file.write(line)


def wait_for_file(name):
    while not os.path.exists(os.path.join({folder!r}, name)):
        time.sleep(0.01)


@signals.worker_ready.connect(weak=False)
def announce_ready(sender, **_):
    open(os.path.join({folder!r}, sender.hostname + ".ready"), "w").close()


def task(*args, **options):
    # Tasks are shared among all apps in a process unless told otherwise.
    def register(function):
        return app.task(name=function.__name__, shared=False, **options)(function)

    return register(*args) if args else register

"""


class Project:
    """`define` takes the source of tasks, which may use `task`, `record` and `wait_for_file`.

    Each project has a prefix and a queue of its own, so projects can share a server.
    """

    def __init__(self, folder, url):
        self.folder = folder
        self.id = f"p{uuid.uuid4().hex[:10]}"
        self.settings = {
            "broker_url": url,
            "result_backend": url,
            "broker_transport_options": {"global_keyprefix": f"{self.id}:"},
            "broker_connection_retry_on_startup": True,
            "result_chord_retry_interval": 0.1,
        }
        self.processes = []
        self._apps = []

    def define(self, source, **settings):
        """Write and import a version of the project. Workers started from now on run it."""
        self.settings.update(settings)
        self.name = f"{self.id}_v{len(self._apps)}"
        # Rule names are checked for each process, and this one has many projects.
        from throttle.rules import names

        names._named.clear()
        preamble = PREAMBLE.format(
            settings=self.settings, records=str(self.folder / "records"), folder=str(self.folder)
        )
        path = self.folder / f"{self.name}.py"
        path.write_text(preamble + textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(self.name, path)
        self.module = sys.modules[self.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.app = self.module.app
        self.app.set_current()
        self._apps.append(self.app)
        self.throttler = Throttler(self.app)
        return self.module

    def celery(self, *arguments, env=None):
        """Start `celery -A <this project> ...` in the background."""
        process = Process(
            [sys.executable, "-m", "celery", "-A", self.name, *arguments],
            self.folder / f"process{len(self.processes)}.log",
            env={"C_FORCE_ROOT": "1", "PYTHONPATH": str(self.folder), **(env or {})},
            cwd=self.folder,
        )
        self.processes.append(process)
        return process

    def worker(self, *options, concurrency=2, pool="prefork", wait=True):
        name = f"w{len(self.processes)}@{self.id}"
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat", "-l", "info"]
        worker = self.celery("worker", "-n", name, "-P", pool, f"-c{concurrency}", *quiet, *options)
        worker.name = name
        if wait:
            self.wait_ready(worker)
        return worker

    def workers(self, count, *options, **more):
        started = [self.worker(*options, **more, wait=False) for _ in range(count)]
        for worker in started:
            self.wait_ready(worker)
        return started

    def wait_ready(self, worker):
        worker.wait_until((self.folder / f"{worker.name}.ready").exists, "the worker was ready")

    def wait_listening(self, worker):
        """A ready worker may not have subscribed to commands yet, and Redis drops those unheard."""
        self.wait_ready(worker)
        worker.wait_until(lambda: self.app.control.ping([worker.name]), "the worker heard a ping")

    def touch(self, name):
        """Let tasks that are in `wait_for_file(name)` go on."""
        (self.folder / name).touch()

    def records(self, label=None):
        path = self.folder / "records"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        found = [SimpleNamespace(**json.loads(line)) for line in lines]
        return sorted((each for each in found if label in (None, each.label)), key=lambda r: r.time)

    def wait_records(self, count, label=None, timeout=60):
        wait_for(lambda: len(self.records(label)) >= count, f"{count} records of {label}", timeout)
        return self.records(label)

    def held(self, target):
        return max(status.held for status in self.throttler.status(target))

    def wait_held(self, target, count):
        wait_for(lambda: self.held(target) == count, f"{count} held jobs of {target}")

    def close(self):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log.name}\n{process.output[-6000:]}")
        for app in self._apps:
            # A result that is collected after its Redis has gone would unsubscribe for ever.
            if consumer := getattr(app.backend, "result_consumer", None):
                consumer.stop()
                consumer.cancel_for = lambda task_id: None
            app.close()
        faults = [
            each.log.name
            for each in self.processes
            if "Unexpected error in the throttler" in each.output
        ]
        assert not faults


def most_within(records, seconds):
    """Return the most records in any window of this length."""
    times, most, first = [each.time for each in records], 0, 0
    for last, time in enumerate(times):
        while time - times[first] >= seconds:
            first += 1
        most = max(most, last - first + 1)
    return most

"""Runs a scenario on a plain project and on a throttled one, and compares all that shows."""

import re
import uuid
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress

from harness.processes import wait_for
from tests.compat.tasks import PLAIN, TASKS, THROTTLED, WATCHING
from tests.support.events import Events
from tests.support.project import Project

SETTINGS = {
    "accept_content": ["json", "pickle", "msgpack", "yaml"],
    "result_accept_content": ["json"],
    "worker_send_task_events": True,
    "worker_lost_wait": 0.5,
}
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
EVENT_FIELDS = ("name", "retries", "result", "exception", "terminated", "expired")


class Side(Project):
    """What a scenario gets. Its tasks are in `tasks`."""

    def start(self, source, pool, options, settings):
        self.tasks = self.define(source, **{**SETTINGS, **settings})
        self.pool = pool
        self.main = self.worker(*options, pool=pool, wait=False)

    def outcome(self, result):
        """Wait for a task's end, and return its state, with its value or its kind of error."""
        wait_for(result.ready, f"the end of {result.id}")
        return result.state, result.result if result.successful() else type(result.result).__name__

    def wait_note(self, *args):
        wait_for(lambda: [*args] in [each.args for each in self.records("note")], f"note {args}")

    def sync(self):
        """Wait until the worker has heard all earlier commands. Return how many tasks it has."""
        token = str(uuid.uuid4())
        self.app.control.broadcast("mark", {"token": token})
        marks = wait_for(lambda: [e for e in self.events.seen if e.get("uuid") == token], "a mark")
        return marks[0]["busy"]

    def play(self, scenario):
        self.app.set_current()
        self._from = len(self.events.seen), len(self.records("signal"))
        value = scenario(self)
        wait_for(lambda: not self.sync(), "an idle worker")
        return value

    def trace(self):
        """Return the last scenario's events and signals, for each task, without ids and times."""
        events, signals = self.events.seen[self._from[0] :], self.records("signal")[self._from[1] :]
        by_task = {}
        for event in events:
            if event["type"].startswith("task-") and event["type"] != "task-mark":
                details = {name: event[name] for name in EVENT_FIELDS if name in event}
                by_task.setdefault(event["uuid"], []).append((event["type"], details))
        for signal in signals:
            by_task.setdefault(signal.uuid, []).append((signal.type, signal.details))
        return Counter(_story(steps) for steps in by_task.values())


def _story(steps):
    """Leave out what differs by design: how often a job is received, and whether, if it never runs.

    Steps come from several processes, so their order says nothing.
    """
    lines = [(kind, _scrub(f"{kind} {details}")) for kind, details in steps]
    has_run = any(kind == "task_prerun" for kind, _ in lines)
    received = {line for kind, line in lines if kind == "task-received" and has_run}
    dropped = ["task-received"] if has_run else ["task-received", "task_received"]
    return tuple(sorted([*received, *(line for kind, line in lines if kind not in dropped)]))


def _scrub(text):
    return re.sub(r" Job: \d+", "", UUID.sub("<id>", text))


@contextmanager
def both_sides(folder, url, pool="prefork", options=(), settings=dict, extra=""):
    """Yield the plain side and the throttled one. `settings` is called for each."""
    with ExitStack() as stack:
        sides = []
        for name, limited in [("plain", PLAIN), ("throttled", THROTTLED)]:
            (folder / name).mkdir()
            side = stack.enter_context(closing(Side(folder / name, url)))
            side.start(limited + WATCHING + TASKS + extra, pool, options, settings())
            sides.append(side)
        for side in sides:
            side.events = stack.enter_context(closing(Events(side.app)))
            side.wait_listening(side.main)
        yield sides


def compare(sides, scenario):
    plain, throttled = sides

    def jobs_ended():
        (seats,) = throttled.throttler.status("seats")
        return sum(seats.totals.values()) if seats.held == seats.running == 0 else None

    before = jobs_ended() or 0
    values = [side.play(scenario) for side in sides]
    assert values[0] == values[1], values
    with suppress(TimeoutError):  # A thread may send its last event after it has left the pool.
        wait_for(lambda: plain.trace() == throttled.trace(), timeout=10)
    theirs, ours = plain.trace(), throttled.trace()
    assert theirs
    assert theirs == ours, f"Only plain: {theirs - ours}\nOnly throttled: {ours - theirs}"
    wait_for(lambda: (jobs_ended() or 0) > before, "its jobs to leave the store, permits and all")

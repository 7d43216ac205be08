"""What writes a worker's part of the history: hooks in Celery, kombu and the product.

They are set on import, so a name that has gone stops the run. Celery would only log an error in a
signal's handler.
"""

import json
import os
import socket
from functools import wraps
from pathlib import Path

from celery import signals
from celery.worker.request import Request
from kombu.transport import virtual

from tests.chaos.history import write
from throttle.signals import limit_cleared, limit_reached

SETUP = json.loads(os.environ["CHAOS_SETUP"])


def note(kind, job=None, **more):
    # A worker and its pool are one process group.
    write(SETUP["history"], kind, job=job, worker=os.getpgrp(), **more)


def wrap(owner, name):
    """Put the decorated function in the place of another, which it gets as its first argument."""
    original = getattr(owner, name)

    def install(hook):
        setattr(owner, name, wraps(original)(lambda *args: hook(original, *args)))

    return install


class WatchedRequest(Request):
    def on_accepted(self, pid, time_accepted):
        note("accepted", self.id)
        super().on_accepted(pid, time_accepted)


@signals.task_received.connect(weak=False)
def on_claimed(request, **_):
    note("claimed", request.id)


@signals.task_failure.connect(weak=False)
def on_failure(task_id, exception, **_):
    note("failed", task_id, error=type(exception).__name__)


@signals.task_revoked.connect(weak=False)
def on_revoked(request, **_):
    note("revoked", request.id)


@signals.worker_ready.connect(weak=False)
def on_ready(**_):
    Path(f"{SETUP['history']}.{os.getpgrp()}.ready").touch()


@signals.worker_init.connect(weak=False)
def go_through_proxies(**_):
    """Sentinel and Cluster tell a client their servers' own ports, so no URL could do this."""
    look_up, routes = socket.getaddrinfo, dict(SETUP["routes"])
    socket.getaddrinfo = lambda host, port, *more: look_up(host, routes.get(port, port), *more)


@wrap(virtual.QoS, "append")
def watch_deliveries(append, qos, message, tag):
    append(qos, message, tag)
    note("delivered", message.headers.get("id"))


@wrap(virtual.QoS, "ack")
def watch_acks(ack, qos, tag):
    message = qos._delivered.get(tag)
    ack(qos, tag)
    if message:
        note("acked", message.headers.get("id"))


@limit_reached.connect(weak=False)
@limit_cleared.connect(weak=False)
def on_signal(signal, rule, **_):
    note("signal", name=signal.name, rule=rule)

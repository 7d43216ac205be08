"""What writes a worker's part of the history: hooks in Celery, kombu and the product."""

import json
import os
import re
import socket
import time
from contextvars import ContextVar
from pathlib import Path

from celery import current_task, signals
from celery.worker.request import Request
from kombu.transport import redis, virtual

import throttle
from tests.chaos.history import write

SETUP = json.loads(os.environ["CHAOS_SETUP"])

asked_at = ContextVar("asked_at")  # When `acquire` last asked the store.


def note(kind, job, **more):
    # A worker and its pool are one process group.
    write(SETUP["history"], kind, job=job, worker=os.getpgrp(), **more)


def lateness():
    """Return at most how long ago the running job's permit was for."""
    grant = throttle.jobs.runtime._running.get().grant
    return round(time.monotonic() - (grant.stale_at - grant.lifetime), 6)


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


@signals.worker_init.connect(weak=False)
def watch_moves(**_):
    from throttle.store.relocation import Relocation

    bring = Relocation._bring

    def watched_bring(self, target, some):
        for each in some:
            note("carried", re.search(rb"job\d+", each.rest)[0].decode())
        return bring(self, target, some)

    Relocation._bring = watched_bring


@signals.worker_init.connect(weak=False)
def watch_the_broker(**_):
    """Note each message from when the broker waits for its ack, until it has that."""
    append, ack = redis.QoS.append, virtual.QoS.ack  # A batched ack passes by only the latter.

    def watched_append(self, message, tag):
        append(self, message, tag)
        note("delivered", message.headers.get("id"))

    def watched_ack(self, tag):
        message = self._delivered.get(tag)
        ack(self, tag)
        if message:
            note("acked", message.headers.get("id"))

    redis.QoS.append, virtual.QoS.ack = watched_append, watched_ack


@signals.worker_init.connect(weak=False)
def watch_permits(**_):
    """`acquire` does not say how old its permit is, nor `follow` whether the store has heard."""
    from throttle.jobs import runtime
    from throttle.store.permits import Caller

    ask, follow = Caller.ask, runtime.follow_job

    def watched_ask(*args):
        asked_at.set(time.time())
        return ask(*args)

    def watched_follow(*args):
        follow(*args)
        note("followed", current_task.request.id)

    Caller.ask, runtime.follow_job = watched_ask, watched_follow


@signals.worker_init.connect(weak=False)
def watch_limiters(**_):
    from throttle.signals import limit_cleared, limit_reached

    def on_signal(signal, rule, **_):
        write(SETUP["history"], "signal", name=signal.name, rule=rule)

    limit_reached.connect(on_signal, weak=False)
    limit_cleared.connect(on_signal, weak=False)

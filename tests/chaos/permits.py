"""Records how old each permit is when it is used, and what may have held up its user.

`lateness.py` judges that. The product looks at a permit's age after `before_start`, and after each
reply of the store. So a permit that was too old at the last of those moments, when its user was
`ready`, must not be used, however busy the machine is.
"""

import os
import threading
import time
from collections import defaultdict, deque
from itertools import count

from celery import Task, current_task, signals

from tests.chaos.hooks import note, wrap
from tests.chaos.lateness import QUICK, STALL
from throttle.jobs import batches, grants, runtime
from throttle.store.permits import Caller
from throttle.store.poll import Session

DAWDLE = 0.4  # Longer than a permit lives.
DAWDLING_JOBS, DAWDLING_GRANTS = 400, 25  # One in so many.


class _User(threading.local):
    """The job or the `acquire` block that this thread is about to begin."""

    name = None  # Its lease's token, or its caller's id.
    grants = 0  # How many it has got by asking the store itself.
    asked = ready = round_trip = 0.0

    def count_grant(self, name):
        self.name, self.grants = name, self.grants + 1 if name == self.name else 1


_user = _User()
_acquired = count()
_round_trips = defaultdict(lambda: deque(maxlen=2))  # By session, or by a caller's store.


class DawdlingTask(Task):
    def before_start(self, task_id, args, kwargs):
        batch = batches._running.get()
        has_run = batch and batch.has_called  # As a batch's body has, for all but its first job.
        if int(task_id.removeprefix("job")) % DAWDLING_JOBS == 1 and not has_run:
            time.sleep(DAWDLE)
        _user.ready = time.time()


def of_job():
    """Return the fields of a `start`."""
    now, steady = time.time(), time.monotonic()
    grant = runtime._running.get().grant
    # The machine may stall between two readings of a clock, so take the closest pair of several.
    offset = max(now - steady, *(time.time() - time.monotonic() for _ in range(2)))
    permit = grant.stale_at - grant.lifetime + offset
    renewals = _user.grants if _user.name == grant.token else 0
    return _fields(now, permit, renewals, lifetime=round(grant.lifetime, 6))


def of_block():
    """Return the fields of an `entered`. A permit is no older than the request that got it."""
    return _fields(time.time(), _user.asked, _user.grants, round_trip=round(_user.round_trip, 6))


def of_spend(began):
    """Return the fields of an `entered`. A spend that has not asked has its job's own permit."""
    if _user.asked >= began:
        return of_block()
    fields = of_job()
    return fields | {"round_trip": fields["lifetime"]}


def _fields(now, permit, grants, **more):
    ages = {"late": round(now - permit, 6), "age": round(_user.ready - permit, 6)}
    return {"time": now, "pid": os.getpid(), "grants": grants, **ages, **more}


@wrap(grants, "regrant_job")
def watch_renewals(regrant_job, store, worker, token, task):
    is_granted, wait = regrant_job(store, worker, token, task)
    if is_granted:
        _user.count_grant(token)
    _user.ready = time.time()
    return is_granted, wait


@wrap(Caller, "ask")
def watch_callers(ask, caller, *args):
    trips = _round_trips[caller.store]
    _user.asked, _user.round_trip = time.time(), min(trips.copy(), default=0)
    wait = ask(caller, *args)
    if wait is None:
        _user.count_grant(caller.id)
        if next(_acquired) % DAWDLING_GRANTS == 0:
            time.sleep(DAWDLE)  # As if the reply had been held up.
    _user.ready = time.time()
    trips.append(_user.ready - _user.asked)
    return wait


@wrap(runtime, "share_of")
def watch_first_spends(share_of, *args):
    share = share_of(*args)
    _user.ready = time.time()
    return share


@wrap(Session, "poll")
def watch_polls(poll, session, report, arrivals, *args):
    began = time.time()
    for job in arrivals:
        note("offered", job.task_id)
    answer = poll(session, report, arrivals, *args)
    trips = _round_trips[id(session)]
    trips.append(time.time() - began)
    if answer.claims and min(trips) > QUICK:
        note("slow_poll", round_trip=round(min(trips), 6))
    return answer


@wrap(runtime, "follow_job")
def watch_follows(follow_job, *args):
    follow_job(*args)
    note("followed", current_task.request.id)


def _watch_for_stalls():
    last = time.time()
    while True:
        time.sleep(STALL / 2)
        now = time.time()
        if now - last > STALL:
            note("stall", pid=os.getpid(), time=last, until=now)
        last = now


@signals.worker_ready.connect(weak=False)
@signals.worker_process_init.connect(weak=False)
def watch_for_stalls(**_):
    """A thread that only sleeps wakes late if its process is frozen, or short of CPU."""
    threading.Thread(target=_watch_for_stalls, daemon=True).start()

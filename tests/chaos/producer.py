"""Sends a run's jobs. It has a process of its own, so that it never holds up the proxies."""

import json
import os
from functools import cache
from random import Random

from tests.chaos import workload
from tests.chaos.history import write
from throttle import BacklogFull, StoreUnavailable, Throttler

THROUGH_BROKER = 0.1  # The rest go straight into the store.
# A doomed job is given up, and succeeds only when it is replayed.
MAY_BE_DOOMED, DOOMED_EVERY = {"bulk", "mail", "search", "tenant", "ledger", "roam"}, 500


def prepare(setup):
    os.environ["CHAOS_SETUP"] = json.dumps(setup)


@cache
def _open():
    from tests.chaos.app import SETUP, app

    return app, Throttler(app), SETUP["history"]


def _signature(number, task, key, cost=1, seconds=0, refused=False, bad=False, doomed=False):
    app, _, history = _open()
    flags = {"acks_late": task in workload.ACKS_LATE, "bad": bad, "doomed": doomed}
    flags |= {"may_drop": task in workload.MAY_DROP, "may_merge": task in workload.MAY_MERGE}
    write(history, "sent", job=f"job{number}", task=task, key=key, cost=cost, **flags)
    own_id = [f"job{number}"] * (task in workload.BATCHED)
    signature = app.tasks[task].s(key, cost, seconds, refused, *own_id).set(task_id=f"job{number}")
    return signature.set(expires=86400) if doomed else signature


def send(numbers, tasks, seed):
    """The first is a message that cannot be read."""
    random, direct, app = Random(seed), [], _open()[0]
    tasks = tasks | workload.NEW_TASKS
    headers = {"task": "mail", "id": _signature(numbers[0], "mail", None, bad=True).id}
    with app.producer_or_acquire() as producer:
        producer.publish(b"{", "celery", headers=headers, content_type="application/json")
    for number in numbers[1:]:
        [task] = random.choices(list(tasks), list(tasks.values()))
        key = random.choice(workload.TENANTS if task == "tenant" else workload.KEYS)
        seconds = random.uniform(0.002, 0.03) if task in workload.TAKES_TIME else 0
        is_refused = random.random() < 0.001
        is_doomed = task in MAY_BE_DOOMED and number % DOOMED_EVERY == 7
        cost = random.randint(1, 3)
        signature = _signature(number, task, key, cost, seconds, is_refused, doomed=is_doomed)
        if random.random() < 0.01:
            signature.set(countdown=random.uniform(0, 2))
        if random.random() < 0.02:
            signature.set(priority=3)
        if random.random() < THROUGH_BROKER:
            signature.apply_async()
        elif task in workload.RESERVES:
            _reserve_and_send(signature)
        else:
            direct.append(signature)
        if len(direct) == 500 or number == numbers[-1]:
            _enqueue(direct)
            direct = []


def send_alike(numbers, task, key, seconds):
    for number in numbers:
        _signature(number, task, key, seconds=seconds).apply_async()


def _reserve_and_send(signature):
    _, throttler, history = _open()
    try:
        throttler.enqueue(signature)
        write(history, "stored", job=signature.id)
    except BacklogFull:
        write(history, "failed", job=signature.id, worker=None, error="BacklogFull")
    except StoreUnavailable as error:
        if error.uncertain:
            write(history, "uncertain", job=signature.id)
        else:
            signature.apply_async()


def _enqueue(signatures):
    _, throttler, history = _open()
    try:
        stored, uncertain = set(throttler.enqueue_many(signatures)), set()
    except (StoreUnavailable, BacklogFull) as error:
        stored, uncertain = set(error.accepted), set(error.uncertain)
    for each in signatures:
        if each.id in stored or each.id in uncertain:
            write(history, "stored" if each.id in stored else "uncertain", job=each.id)
        else:
            each.apply_async()

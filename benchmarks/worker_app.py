"""The app that the workers run: `job`, limited as the environment says, and `ordinary`."""

from __future__ import annotations

import json
import os
import time
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from celery import Celery, signals

from benchmarks import paging, record, writers
from benchmarks.contenders import DECLARE, Setup
from benchmarks.downstream import tasks

FOLDER = os.environ["BENCH_FOLDER"]
SETUP = Setup(**json.loads(os.environ["BENCH_SETUP"]))

app = Celery("bench", broker=os.environ["BENCH_BROKER"])
app.conf.broker_connection_retry_on_startup = True
app.conf.throttle_url = os.environ["BENCH_STORE"]
app.conf.throttle_replicas = SETUP.replicas


def call(port: int) -> int:
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/0")
        return connection.getresponse().status
    finally:
        connection.close()


def job(user: str, number: int) -> None:
    began = time.time()
    status = call(SETUP.downstream) if SETUP.downstream else 0
    record.write(f"{FOLDER}/job", record.Start(began, number, status))


def ordinary(user: str, number: int, seconds: float = 0) -> None:
    record.write(f"{FOLDER}/ordinary", record.Start(time.time(), number))
    if seconds:
        time.sleep(seconds)


def announce(sender: Any, **_: Any) -> None:
    Path(FOLDER, f"{sender.hostname}.ready").touch()


if SETUP.caller:
    tasks.declare(app, tasks.Caller(**SETUP.caller), partial(record.write, f"{FOLDER}/job"))
elif SETUP.database:
    writers.declare(app, SETUP)
elif SETUP.contender == paging.PAGING:
    paging.declare(app, SETUP, partial(record.write, f"{FOLDER}/job"))
else:
    DECLARE[SETUP.contender](app, SETUP, job)
app.task(name="ordinary")(ordinary)
signals.worker_ready.connect(announce)

"""A running singleton's call before its Celery retry. See lua/calls/worker/await_retry.lua."""

from __future__ import annotations

from throttle.store.connection.script import Store, micros
from throttle.store.wire.jobs import id_token


def await_retry(store: Store, worker: str, token: str, task_id: str, delay: float) -> None:
    lease = {"owner": worker, "token": token}
    store.call("await_retry", {**lease, "task_id": id_token(task_id), "delay": micros(delay)})

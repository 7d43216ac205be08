"""Tasks that make many calls through `RequestsAdapter`, and record each reply."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from benchmarks.contenders import Setup
from benchmarks.figures import OURS
from benchmarks.record import Start

PAGING = f"{OURS}, RequestsAdapter"
PAGES_A_SECOND = 5


def shared_rule(per_second: int) -> Any:
    from throttle import LeakyBucket

    return LeakyBucket(f"{per_second}/s", name="api")


def fetcher(app: Any, rule: Any, port: int | None) -> Callable[[int], Start]:
    """Return a function that makes one call. A refusal is not sent again, so that it shows."""
    import requests

    from throttle.http import RequestsAdapter

    session = requests.Session()
    session.trust_env = False
    session.mount("http://", RequestsAdapter(rule, app=app, retries=0))

    def fetch(number: int) -> Start:
        status = session.get(f"http://127.0.0.1:{port}/0", timeout=10).status_code
        return Start(time.time(), number, status)

    return fetch


def declare(app: Any, setup: Setup, write: Callable[[Start], None]) -> None:
    """All jobs of `job` share one limit, and each job of `sync` has its own."""
    from throttle import LeakyBucket, checkpoint, throttled

    def define(name: str, rule: Any) -> None:
        fetch = fetcher(app, rule, setup.downstream)

        def body(user: str, number: int, pages: int) -> None:
            for page in range(checkpoint.get(0), pages):
                write(fetch(number))
                checkpoint.save(page + 1)

        app.task(name=name)(throttled(rule)(body))

    define("job", shared_rule(setup.per_second))
    define("sync", LeakyBucket(f"{PAGES_A_SECOND}/s", key="user", name="pages"))

"""Each way to limit a task. A worker imports only the library that it is set up with."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.figures import OURS

PLAIN = "plain Celery"
OUR_TOKENS = f"{OURS}, TokenBucket"
OUR_CHATS = f"{OURS}, shared and keyed"
OUR_KEYS = f"{OURS}, keyed"
RATE_LIMIT = "Celery's rate_limit"
RETRY = "limits + retry"
SLEEP = "limits + sleep"
HEIMDALL = "celery-heimdall"
UNBOUND = 1_000_000  # A count a second that no load comes near.

Body = Callable[[str, int], None]


@dataclass(frozen=True)
class Setup:
    contender: str
    per_second: int = UNBOUND
    workers: int = 1
    processes: int = 2
    downstream: int | None = None  # The loopback port that each job calls.
    is_far: bool = False  # Whether the workers reach the store through a proxy.
    caller: dict[str, Any] | None = None  # The fields of a `downstream.tasks.Caller`.
    store: str = ""  # Its URL, if that is not the broker's.
    ways: int = 0  # Of the shard of OUR_KEYS, if it has one.
    replicas: int | None = None
    database: str = ""  # The URL of the PostgreSQL that each job writes a row to.


def _plain(app: Any, setup: Setup, body: Body) -> None:
    app.task(name="job")(body)


def _ours(app: Any, setup: Setup, body: Body) -> None:
    import throttle

    app.task(name="job")(throttle.throttled(f"{setup.per_second}/s")(body))


def _our_tokens(app: Any, setup: Setup, body: Body) -> None:
    from throttle import TokenBucket, throttled

    rule = TokenBucket(f"{setup.per_second}/s", burst=setup.per_second)
    app.task(name="job")(throttled(rule)(body))


def _our_chats(app: Any, setup: Setup, body: Body) -> None:
    from throttle import LeakyBucket, throttled

    shared = LeakyBucket(f"{setup.per_second}/s", name="bot")
    each = LeakyBucket("1/s", key="user", name="chat")
    for name in ("job", "reply"):
        app.task(name=name)(throttled(shared, each)(body))


def _our_keys(app: Any, setup: Setup, body: Body) -> None:
    from throttle import LeakyBucket, Shard, throttled

    shard = Shard("users", setup.ways) if setup.ways else None
    app.task(name="job")(throttled(LeakyBucket("1/s", key="user", shard=shard))(body))


def _rate_limit(app: Any, setup: Setup, body: Body) -> None:
    # It counts for each worker, so each gets its share.
    app.task(name="job", rate_limit=f"{setup.per_second / setup.workers:f}/s")(body)


def _moving_window(app: Any, setup: Setup) -> Callable[[], float | None]:
    """Return a function that takes a permit, or says how long it is until there is one."""
    from limits import parse, storage, strategies

    limiter = strategies.MovingWindowRateLimiter(storage.RedisStorage(app.conf.broker_url))
    limit = parse(f"{setup.per_second}/second")

    def ask() -> float | None:
        if limiter.hit(limit, "job"):
            return None
        return max(0.0, limiter.get_window_stats(limit, "job").reset_time - time.time())

    return ask


def _retry(app: Any, setup: Setup, body: Body) -> None:
    ask = _moving_window(app, setup)

    def job(self: Any, user: str, number: int) -> None:
        if (wait := ask()) is not None:
            raise self.retry(countdown=wait)
        body(user, number)

    app.task(name="job", bind=True, max_retries=None)(job)


def _sleep(app: Any, setup: Setup, body: Body) -> None:
    ask = _moving_window(app, setup)

    def job(user: str, number: int) -> None:
        while (wait := ask()) is not None:
            time.sleep(wait)
        body(user, number)

    app.task(name="job")(job)


def _heimdall(app: Any, setup: Setup, body: Body) -> None:
    from celery_heimdall import HeimdallTask, RateLimit  # type: ignore[import-untyped]

    # Without a key, each set of arguments would have a limit of its own.
    options = {"rate_limit": RateLimit((setup.per_second, 1)), "key": lambda args, kwargs: "job"}
    app.task(name="job", base=HeimdallTask, heimdall=options)(body)


DECLARE: dict[str, Callable[[Any, Setup, Body], None]] = {
    PLAIN: _plain,
    OURS: _ours,
    OUR_TOKENS: _our_tokens,
    OUR_CHATS: _our_chats,
    OUR_KEYS: _our_keys,
    RATE_LIMIT: _rate_limit,
    RETRY: _retry,
    SLEEP: _sleep,
    HEIMDALL: _heimdall,
}

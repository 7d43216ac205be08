"""A scenario as plain values: the code that is deployed, the jobs, and what operators do."""

from dataclasses import dataclass, field, fields, replace
from math import inf

USERS = ("Ann", "Bob", "Cy")
HOSTS = ("host", "other")
POOL = ("us", "eu")  # Under AnyOf, the chosen key stands in a history where the host would.
KINDS = ("LeakyBucket", "TokenBucket", "FixedWindow", "SlidingWindow", "SlidingLog", "Concurrency")
RUN_TIME = 4  # Of a job under Concurrency. So a count means the same pace under every kind.
CLOCK_OFFSET = 24  # A scenario begins this many seconds after a whole hour.
SCHEDULED = (60 - CLOCK_OFFSET, 120 - CLOCK_OFFSET)  # When `during` holds: the hour's minute 1.
LAST_SENT = 70
GIVE_UP_AFTER = 7


def describe(value):
    """Show the fields of a dataclass that differ from their defaults."""
    pairs = [(each.name, getattr(value, each.name), each.default) for each in fields(value)]
    return " ".join(f"{name}={shown}" for name, shown, usual in pairs if shown != usual)


@dataclass(frozen=True)
class Limit:
    kind: str
    count: float
    period: float
    burst: float | None = None

    def __str__(self):
        period = "" if self.kind == "Concurrency" else f"/{self.period:g}s"
        burst = f", burst {self.burst:g}" if self.burst else ""
        return f"{self.kind}({self.count:g}{period}{burst})"

    @property
    def rate(self):
        return self.count / self.period

    @property
    def size(self):
        """The most that can start at once."""
        return inf if self.kind == "LeakyBucket" else self.burst or self.count

    def resized(self, count):
        return replace(self, count=count, burst=self.burst and count)


SECOND_LIMIT = Limit("TokenBucket", 8, 4, 12)
# Each task's rate_limit. It has the default margin, half of which a start may use to catch up.
RATE_LIMIT = Limit("TokenBucket", 10, 1, 1.1)


@dataclass(frozen=True)
class Code:
    """One version of the app. It has one rule under test, on each of its tasks."""

    limit: Limit
    name: str | None = None
    key: str | None = None  # "user", "lower" for the user in lower case, "host" or "pool".
    in_order: bool = False
    plans: tuple | None = None  # For sized_by: each plan's name and count.
    anns_count: int | None = None  # For `limits`.
    during: int | str | None = None  # A count, or "paused".
    warm_up: int = 0
    adapt: bool = False
    reserve: int = 0
    max_waiting: int | None = None
    overflow: str = "refuse"
    enforce: bool = True
    has_second_rule: bool = False
    has_rate_limit: bool = False
    is_in_settings: bool = False  # In `throttle_rules`, and not on the decorator.
    tasks: tuple = ("send",)
    fair_by: bool = False
    weight: bool = False
    keep: str | None = None  # Unless it is None, the tasks are unique by record.
    until: str = "started"
    quiet: int = 0
    within: int | None = None
    batch: int | None = None
    batch_within: int = 0

    @property
    def is_by_user(self):
        return self.key in ("user", "lower")

    def key_of(self, user, host=None):
        keys = {"user": user, "lower": user and user.lower(), "host": host, "pool": host}
        return keys.get(self.key)


@dataclass(frozen=True, eq=False)
class Message:
    """A job as it is sent, or with `is_caller` a call of `acquire`."""

    id: str
    sent: float
    user: str
    record: int | None = None
    task: str = "send"
    cost: int = 1
    plan: str | None = None
    priority: int = 0
    eta: float | None = None
    transit: float = 0  # Its time in the broker.
    # Or "pages" or "never succeeds", or at first "retries", "RetryAfter" or "rejected".
    outcome: str = "succeeds"
    is_retry: bool = False
    is_caller: bool = False
    is_urgent: bool = False

    @property
    def may_merge(self):
        return not (self.eta or self.is_retry or self.is_caller)


@dataclass(frozen=True, eq=False)
class Control:
    """A pause, an override, a set limit or a switch of `enforce`, for all keys or one user's."""

    action: str
    at: int
    until: int
    is_timed: bool = False  # Whether it has a duration, or is ended by hand.
    user: str | None = None
    task: str | None = None
    count: int | None = None
    pool_key: str | None = None


@dataclass
class Scenario:
    seed: int
    options: tuple
    code: Code
    messages: list
    kinds: tuple  # Those that all its options allow.
    workers: int = 1
    controls: list = field(default_factory=list)
    new_code: Code | None = None
    deploy_at: int = 0
    manner: str = "stop first"  # Or "rolling", "rollback", "late rollback" or "disagree".

    def declare(self, **changes):
        self.code = replace(self.code, **changes)

    def deploy(self, **changes):
        self.new_code = replace(self.new_code or self.code, **changes)

    def vary(self, changes):
        """Change each message by the dict that `changes` gives for it."""
        self.messages = [replace(each, **changes(each)) for each in self.messages]

"""The jobs of a chaos run, and the limits that the checker holds them to."""

from math import inf

from tests.chaos.limits import Bucket, Calendar, Limit, Running, Window

LEASE = 4
OWN_SERVER = "away"  # The shard that has one.

# Each task's share of the jobs: a little less than it may start in a second.
TASKS = {"bulk": 370, "mail": 28, "charge": 6, "search": 24, "export": 4, "report": 18}
TASKS |= {"bill": 6, "hook": 9, "refresh": 5, "sync": 5}
TASKS |= {"tenant": 240, "ledger": 13, "roam": 35}
TASKS |= {"alert": 4, "digest": 5, "prompt": 4, "poll": 4, "visit": 12}
# The last release's producer is given TASKS too, and knows none of these.
NEW_TASKS = {"ask": 9, "pages": 4, "insert": 60, "embed": 30}
KEYS = ["a", "b", "x{y}", 7]
TENANTS = range(40)

BATCHED = {"insert", "embed"}
ACKS_LATE = {"pages", "charge", "search", "ledger", "insert"}
TAKES_TIME = {"charge", "export", "bill", "ledger", "insert", "ask"}
MAIN_TASKS = {"bulk", "report"}  # Their starts show that a worker is live where `disputed` is.
RESERVES = {"alert"}  # Some of its jobs go through `enqueue`, and none through `enqueue_many`.
MAY_DROP = {"refresh", "alert"}
MAY_MERGE = {"sync", "digest"}  # With a job of the same key.

# Those who spend a rule: a task's jobs, and the kinds of caller in `acquire`.
HOOK = {"hook", "hook caller"}
LEDGER = {"ledger", "ledger caller", "urgent ledger caller"}
ROAM = {"roam", "roam caller"}
ASK = {"ask", "ask caller"}

# They are stated apart from the app's rules, on purpose. Each margin is the default for its period.
LIMITS = [
    Limit("bulk", {"bulk"}, Window(800, 2), 0.04),
    Limit("pace", {"mail", "charge"}, Window(40, 1), 0.02),
    Limit("pace, over any time", {"mail", "charge"}, Bucket(40 / 1.02, 1, 0.02, 0.03), 0.02),
    Limit("burst", {"mail"}, Bucket(9 / 1.02, 10, 0.02, 0.03), 0.02, keyed=True),
    Limit("log", {"search"}, Window(15, 2), 0.04, keyed=True),
    Limit("units", {"search", "export"}, Window(130, 2), 0.04, costed=True),
    Limit("clock", {"report"}, Calendar(40, 2), 0.04),
    Limit("disputed", {"report"}, Window(30, 1), 0.02, is_new=True),
    Limit("disputed, while the lower is live", {"report"}, Window(18, 1), 0.02, lower=True),
    Limit("two", {"charge", "export"}, Running(2), keyed=True),
    Limit("plan", {"bill"}, Window(4, 1), 0.02, keyed=True),
    Limit("plan of a", {"bill"}, Window(2, 1), 0.02, only="a"),
    Limit("machine", {"bill"}, Running(2), per_host=True),
    Limit("learnt", {"hook"}, Window(6, 1), 0.02, keyed=True),
    Limit("nightly, less its reserve", HOOK, Window(12, 1), 0.02),
    Limit("nightly", HOOK | {"urgent hook caller"}, Window(17, 1), 0.02),
    Limit("oldest", {"alert"}, Window(6, 1), 0.02),
    Limit("away", {"digest"}, Bucket(2 / 1.02, 2, 0.02, 0.03), 0.02, keyed=True),
    Limit("tokens", {"prompt", "prompt caller"}, Window(36, 2), 0.04, costed=True),
    Limit("quota, as followed", {"poll"}, Window(1, 0.1), margin=inf, followed=True),
    Limit("newest", {"refresh"}, Window(8, 1), 0.02),
    Limit("merging", {"sync"}, Window(2, 1), 0.02, keyed=True),
    Limit("tenant", {"tenant"}, Bucket(10 / 1.02, 20, 0.02, 0.03), 0.02, keyed=True),
    Limit("tenant-units", {"tenant"}, Window(30, 2), 0.04, keyed=True, costed=True),
    Limit("ledger", LEDGER, Window(20, 1), 0.02),
    Limit("books", LEDGER, Running(3)),
    Limit("roam", ROAM, Window(36, 3), 0.05, keyed=True),
    Limit("pages", {"page"}, Window(6, 1), 0.02, keyed=True),
    Limit("regions", ASK, Window(6, 1), 0.02, regions=("us", "eu", "sa")),
    Limit("regions, of ap", ASK, Window(2, 1), 0.02, regions=("ap",)),
    Limit("regional", ASK, Running(1), regions=("us", "eu", "ap", "sa")),
    Limit("one", ROAM, Running(1), keyed=True),
    Limit("inserts", {"insert"}, Window(8, 1), 0.02),
    Limit("inserters", {"insert"}, Running(2)),
    Limit("words", {"embed"}, Window(30, 1), 0.02, keyed=True, costed=True),
]

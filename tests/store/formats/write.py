"""Write the fixture of the current format: `python -m tests.store.formats.write`.

Run it when a new format is released. A fixture that has been released is never written again.
"""

import json
import tempfile
from pathlib import Path

from celery import Celery

from harness.redis_server import RedisServer
from tests.support.project import Project
from throttle.jobs.messages import pack, read_call
from throttle.rules.declarations import throttled_tasks
from throttle.store.connection.script import FORMAT, Store
from throttle.store.poll import Release, Report, Session
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import TaskSpec

EPOCH = 1_750_000_000
SOURCE = """
    bucket = TokenBucket("1/h", burst=10, name="bucket", cost="cost")
    log = SlidingLog("10/h", name="log", cost="cost")
    window = SlidingWindow("10/h", name="window", cost="cost")
    daily = FixedWindow("10/day", tz="Europe/Paris", name="daily", cost="cost")

    @task
    @throttled(LeakyBucket("1/h", key="user", name="mail", max_waiting=50), fair_by="user")
    def mail(user, n):
        record("mail", n=n)
        return n

    @task
    @throttled(bucket, log, window, daily, Concurrency(2, name="db"))
    def ask(cost):
        record("ask")
"""
READERS = {
    "string": lambda client, key: client.get(key),
    "hash": lambda client, key: sorted(client.hgetall(key).items()),
    "set": lambda client, key: sorted(client.smembers(key)),
    "list": lambda client, key: client.lrange(key, 0, -1),
    "zset": lambda client, key: client.zrange(key, 0, -1, withscores=True),
}


def use_clock(project, time):
    connection = project.throttler._connection
    connection.store = Store(connection.settings.address, connection.settings.prefix, lambda: time)
    return connection.store


def fill(project):
    store, throttler = use_clock(project, EPOCH), project.throttler
    plans = {
        name: TaskSpec(name, task) for name, task in throttled_tasks(project.app.tasks).items()
    }
    broker = Celery(broker="memory://", set_as_current=False)

    def job(name, task_id, *args, **options):
        broker.send_task(name, args, task_id=task_id, headers={"origin": "producer"})
        with broker.connection() as connection:
            message = connection.default_channel.basic_get("celery", no_ack=True)
        call = read_call(message)
        found = plans[name].throttled.examine(call.args, call.kwargs, call.fields)
        return NewJob(task_id, pack(message), plans[name].file("celery", 0, *found), **options)

    session = Session(store, 2, 25)
    session.declare(Manifest("proj", ["celery"], plans.values()))
    [spent] = session.poll(Report(), [job("ask", "spent", 1.5)], 1).claims
    throttler.pause("mail", key="paused")
    throttler.override("mail", "2/h")
    jobs = [job("mail", f"mail{n}", user, n) for n, user in enumerate(["a"] * 5 + ["paused"])]
    jobs += [job("mail", "delayed", ["é", None], 6, eta=EPOCH + 60), job("mail", "revoked", "a", 7)]
    session.poll(Report(released=[Release(spent.token, "succeeded")]), jobs, 5)
    throttler.cancel("revoked")  # The worker dies here, with mail0 claimed and not started.
    return store


def main():
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        project = Project(Path(folder), server.url)
        project.define(SOURCE)
        store, rows = fill(project), []
        for key in sorted(server.client.scan_iter(f"{store.prefix}*")):
            kind = server.client.type(key).decode()
            row = [key.decode().removeprefix(store.prefix), kind, READERS[kind](server.client, key)]
            rows.append(json.dumps(row, default=lambda raw: raw.decode("latin-1")))
    with Path(__file__).with_name(f"{FORMAT}.jsonl").open("x") as file:
        file.write("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()

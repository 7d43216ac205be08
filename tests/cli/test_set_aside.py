"""A real worker goes on past what it cannot deal with, and `check` says so."""

from tests.faults.helpers import wait_log

APP = """
@task(ignore_result=True)
@throttled("100/s")
def send(n):
    record("send", n=n)
"""


def test_check_names_what_a_worker_has_set_aside(project, cli):
    send = project.define(APP).send
    worker = project.worker(pool="threads", concurrency=2)
    send.delay(0)
    project.wait_records(1)
    assert "damaged" not in cli("check")
    store = project.throttler._connection.store
    store.client.zadd(f"{store.prefix}timers", {"comet 1": 1})
    store.client.hset(f"{store.prefix}meta", "timers_at", 0)
    send.delay(1)
    project.wait_records(2)
    wait_log(worker, "has set aside a timer of the kind comet")
    said = " ".join(cli("check", code=1).split())
    assert "a timer of the kind comet has been set aside" in said
    assert "check --repair" in said
    cli("check", "--repair")
    assert "damaged" not in cli("check")

"""A store that restarts, cannot be reached, loses a reply, fills up or is wiped."""

import time

import pytest

from harness.processes import wait_for
from harness.proxy import Proxy
from harness.redis_server import RedisServer
from tests.faults.helpers import (
    BACK,
    DOWN,
    SEND,
    hold,
    numbers,
    wait_acked,
    wait_idle,
    wait_log,
    wait_numbers,
    wait_starts_known,
    wait_workers,
    with_broker,
)
from tests.support.project import most_within


def test_script_flush_and_a_restart_of_the_redis_that_is_broker_and_store(project, own_redis):
    proj = project.define(SEND.format(rate="10/s"), broker_url=own_redis.url)
    workers = project.workers(2)
    hold(project, proj.send, 100)
    project.throttler.resume("send")
    project.wait_records(20)
    own_redis.client.script_flush()
    project.wait_records(50)
    own_redis.kill()
    for worker in workers:
        wait_log(worker, DOWN)
    own_redis.start()

    wait_numbers(project, 100)
    wait_idle(project)
    assert numbers(project) == list(range(100))
    assert most_within(project.records(), 1) <= 10
    assert [worker.popen.poll() for worker in workers] == [None, None]


def test_outages_at_the_start_and_later_hold_jobs_let_other_tasks_by_and_log_once(
    project, tmp_path
):
    with (
        RedisServer(tmp_path / "store", config="requirepass hunter2\n") as store,
        Proxy(store.port) as proxy,
    ):
        url = proxy.url.replace("//", "//:hunter2@")
        proj = project.define(SEND.format(rate="30/s"), throttle_url=url)
        proxy.cut()
        worker = project.worker()
        for outage in (1, 2):
            proxy.cut()
            wait_log(worker, DOWN, outage)
            done, tries = 40 * (outage - 1), proxy.turned_away
            for n in range(done, done + 40):  # Five times the prefetch.
                proj.send.delay(n)
            assert proj.plain.delay(7).get(timeout=60) == 7
            wait_for(lambda tries=tries: proxy.turned_away > tries + 10, "more tries")
            assert len(project.records()) == done

            proxy.mend()
            wait_numbers(project, done + 40)
            wait_idle(project)
            assert (worker.output.count(DOWN), worker.output.count(BACK)) == (outage, outage)
        wait_acked(project)
    assert numbers(project) == list(range(80))
    assert most_within(project.records(), 1) <= 30
    assert f"127.0.0.1:{proxy.port}" in worker.output
    assert "hunter2" not in worker.output


def test_a_store_that_stops_answering_holds_jobs_and_lets_other_tasks_by(project, proxy):
    proj = project.define(SEND.format(rate="100/s"))
    worker = project.worker()
    wait_workers(project, 1)
    proxy.is_silent = True
    for n in range(30):
        proj.send.delay(n)
    assert proj.plain.delay(7).get(timeout=60) == 7
    assert (project.records(), worker.output.count(DOWN)) == ([], 1)
    proxy.mend()
    wait_numbers(project, 30)
    wait_idle(project)
    assert numbers(project) == list(range(30))


def test_leases_get_a_fresh_term_after_an_outage_that_outlasts_them(project, store):
    proj = project.define(
        """
        @task(acks_late=True)
        @throttled(Concurrency(2, name="two"))
        def send(n):
            record("send", n=n)
            wait_for_file("go")
        """,
        throttle_lease=3,
    )
    workers = project.workers(3, concurrency=1, pool="threads")
    results = [proj.send.delay(n) for n in range(3)]
    wait_starts_known(project, "two", 2)
    wait_acked(project)
    store.kill()
    time.sleep(4)  # The outage's length.
    store.start()
    for worker in workers:
        wait_log(worker, BACK)
    with pytest.raises(TimeoutError):
        project.wait_records(3, timeout=4)
    project.touch("go")
    for result in results:
        result.get(timeout=60)
    wait_idle(project)
    assert numbers(project) == [0, 1, 2]


def test_a_reply_lost_after_the_script_ran_loses_and_repeats_nothing(project, proxy):
    proj = project.define(SEND.format(rate="30/s"), throttle_lease=600)
    project.worker()
    moments = [
        lambda request, reply: b'"arrivals"' in request and b'"seen"' in reply,
        lambda request, reply: b'"arrivals"' not in request and b'"claims":[{' in reply,
        lambda request, reply: b'"finished"' in request,
    ]
    for index, moment in enumerate(moments):
        proxy.lose_reply(moment)
        for n in range(20 * index, 20 * index + 20):
            proj.send.delay(n)
        wait_numbers(project, 20 * index + 20)
        wait_idle(project)
        assert proxy.replies_lost == index + 1
    wait_acked(project)
    assert numbers(project) == list(range(60))
    assert project.throttler.status("pace")[0].totals["succeeded"] == 60


def test_a_reply_lost_as_a_worker_is_cut_off_past_its_lease_repeats_no_job(project, store, proxy):
    source = SEND.format(rate="30/s")
    proj = project.define(source, throttle_lease=3)
    cut_off = project.worker()

    def stores_a_job(request, reply):
        if is_stored := b'"arrivals"' in request and b'"seen"' in reply:
            proxy.cut()
        return is_stored

    proxy.lose_reply(stores_a_job)
    proj.send.delay(0)
    wait_log(cut_off, DOWN)
    project.define(source, throttle_url=store.url)
    project.worker()
    wait_numbers(project, 1)
    wait_for(lambda: len(store.client.keys("*:owner:*")) == 1, "the first to be presumed dead")
    proxy.mend()
    wait_acked(project)
    wait_idle(project)
    assert numbers(project) == [0]


def test_a_full_store_leaves_messages_with_the_broker_and_goes_on_draining(project, store):
    proj = project.define(SEND.format(rate="100/s"))
    worker = project.worker()
    hold(project, proj.send, 30)
    store.client.config_set("maxmemory", 1)
    for n in range(30, 60):
        proj.send.delay(n)
    wait_log(worker, "maxmemory")
    assert proj.plain.delay(7).get(timeout=60) == 7

    store.client.script_flush()
    project.throttler.resume("send")
    wait_numbers(project, 30)
    wait_idle(project)
    assert numbers(project) == list(range(30))
    assert with_broker(project) == 30

    store.client.config_set("maxmemory", 0)
    wait_numbers(project, 60)
    wait_log(worker, "has room again")
    assert numbers(project) == list(range(60))
    assert worker.output.count("maxmemory") == 1


def test_a_wiped_store_loses_its_backlog_and_new_jobs_are_throttled_again(project, store):
    proj = project.define(SEND.format(rate="10/s"))
    project.worker()
    hold(project, proj.send, 5, start=100)
    store.client.flushall()
    for n in range(20):
        proj.send.delay(n)
    wait_numbers(project, 20)
    wait_idle(project)
    assert numbers(project) == list(range(20))
    assert most_within(project.records(), 1) <= 10


def test_a_broker_reconnect_keeps_running_jobs_and_the_backlog(project, store, shared_redis):
    with Proxy(shared_redis.port) as line:
        proj = project.define(
            SEND.format(rate="30/s")
            + """
@task
@throttled(Concurrency(1, name="one"))
def slow(n):
    record("slow", n=n)
    wait_for_file("go")
    record("end", n=n)
""",
            broker_read_url=line.url,
        )
        worker = project.worker(concurrency=3)
        slow = [proj.slow.delay(n) for n in range(2)]
        hold(project, proj.send, 60)
        project.throttler.resume("send")
        project.wait_records(10, "send")
        line.cut()
        wait_log(worker, "Connection to broker lost")
        line.mend()
        for n in range(60, 80):
            proj.send.delay(n)
        wait_numbers(project, 80)
        assert numbers(project, "slow") == [0]
        project.touch("go")
        for result in slow:
            result.get(timeout=60)
        wait_idle(project)
    assert (numbers(project), numbers(project, "slow")) == (list(range(80)), [0, 1])
    assert most_within(project.records("send"), 1) <= 30

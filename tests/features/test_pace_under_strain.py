"""The pace with a full pool, over a restart, and from a far store."""

import time
from itertools import pairwise

from harness.processes import wait_for
from harness.proxy import Proxy
from tests.support.project import most_within


def test_no_burst_follows_a_full_pool_or_a_restart(project):
    proj = project.define("""
        @task
        @throttled("5/s")
        def send(n):
            record("send", n=n)

        @task
        def hog():
            record("hog")
            wait_for_file("free")
    """)
    worker = project.worker(concurrency=2)
    for n in range(200):
        proj.send.delay(n)
    for _ in range(2):
        proj.hog.delay()
    project.wait_records(2, "hog")
    before = len(project.records("send"))
    wait_for(lambda: time.time() > project.records("hog")[-1].time + 3, "3 s of a full pool")
    project.touch("free")
    project.wait_records(before + 7, "send")

    assert worker.stop() == 0
    before = len(project.records("send"))
    project.worker(concurrency=8)
    starts = project.wait_records(before + 7, "send")
    assert most_within(starts, 1) <= 6
    assert [each.n for each in starts] == list(range(len(starts)))


def test_jobs_and_ordinary_tasks_share_a_full_worker(project):
    proj = project.define("""
        @task
        @throttled(LeakyBucket("20/s", margin=0))
        def send():
            record("send")

        @task
        def ordinary():
            record("ordinary")
            time.sleep(0.02)
    """)
    project.throttler.pause("send")
    for task, count in (proj.send, 200), (proj.ordinary, 400):
        for _ in range(count):
            task.delay()
    project.worker(concurrency=1)
    project.wait_records(1, "ordinary")
    project.throttler.resume("send")
    starts = project.wait_records(40, "send")[:40]
    between = [
        each for each in project.records("ordinary") if starts[0].time < each.time < starts[-1].time
    ]
    assert 39 <= len(between) <= 39 * 5
    assert most_within(starts, 1) <= 22


def test_a_far_store_grants_several_starts_a_call_and_the_worker_keeps_to_them(project, own_redis):
    with Proxy(own_redis.port, delay=0.1) as far:
        proj = project.define(
            """
            @task(ignore_result=True)
            @throttled(LeakyBucket("50/s", margin=0.3))
            def send(n):
                record("send", n=n)
            """,
            throttle_url=far.url,
        )
        project.worker(pool="threads", concurrency=16)
        project.throttler.pause("send")
        for n in range(120):
            proj.send.delay(n)
        project.wait_held("send", 120)
        calls = scripts_run(own_redis)
        project.throttler.resume("send")
        starts = project.wait_records(120)
    assert scripts_run(own_redis) - calls < 120 / 2
    assert most_within(starts, 1) <= 50
    gaps = sorted(later.time - first.time for first, later in pairwise(starts))
    assert gaps[len(gaps) // 2] > 0.01  # They do not start in a clump with each answer.


def scripts_run(server):
    return server.client.info("commandstats")["cmdstat_evalsha"]["calls"]

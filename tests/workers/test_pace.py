"""The pace on real workers. Bounds are those that a slow machine cannot break."""

from tests.support.project import most_within


def test_three_workers_share_one_pace(project):
    proj = project.define("""
        @task
        @throttled(LeakyBucket("25/s", margin=0))
        def send(n):
            record("send", n=n)
            return n
    """)
    project.workers(3)
    results = [proj.send.delay(n) for n in range(100)]
    assert [result.get(timeout=60) for result in results] == list(range(100))
    starts = project.records()
    assert sorted(each.n for each in starts) == list(range(100))
    assert starts[-1].time - starts[0].time > 99 / 25 - 0.2
    assert most_within(starts, 1) <= 25 + 3


def test_held_jobs_block_nothing_and_keep_their_order(project):
    proj = project.define("""
        @task
        @throttled("2/min")
        def slow():
            record("slow")

        @task(max_retries=0)
        @throttled(LeakyBucket("50/s", margin=0))
        def send(n):
            record("send", n=n)

        @task
        def ordinary():
            return "done"
    """)
    project.worker(concurrency=1)
    for _ in range(100):
        proj.slow.delay()
    results = [proj.ordinary.delay() for _ in range(20)]
    assert [result.get(timeout=60) for result in results] == ["done"] * 20
    assert project.held("slow") >= 97

    for n in range(100):
        proj.send.delay(n)
    assert [each.n for each in project.wait_records(100, "send")] == list(range(100))

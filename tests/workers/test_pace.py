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
    print(
        starts[-1].time - starts[0].time, len({s.pid for s in starts}), project.throttler.status()

"""RetryAfter, settle and acquire inside real jobs."""

import pytest

from throttle import InvalidRule, TooManyDeliveries


def test_feedback_from_a_task(project):
    proj = project.define(
        """
        @task(bind=True, autoretry_for=(Exception,), max_retries=0)
        @throttled(LeakyBucket("5/s", key="user"))
        def send(self, user, n):
            record(user, n=n, retries=self.request.retries)
            refused = os.path.join(os.path.dirname(__file__), "refused")
            if user == "A" and not os.path.exists(refused):
                open(refused, "w").close()
                raise RetryAfter("2.5")
            return n

        @task
        @throttled("100/s")
        def hopeless():
            record("hopeless")
            raise RetryAfter(0.01)

        @task
        def on_error(request, error, traceback):
            record("errback", error=type(error).__name__)

        tokens = TokenBucket("1/h", burst=1000, cost="estimate")

        @task
        @throttled(tokens)
        def ask(estimate, actual):
            tokens.settle(999)
            tokens.settle(actual)
            return actual

        db = Concurrency(1, name="db", key="shard")
        throttler = Throttler(app)

        @task
        @throttled(db)
        def nested(shard, other):
            with throttler.acquire(db, arguments={"shard": other}):
                return "both"
        """,
        throttle_max_deliveries=2,
    )
    project.worker(concurrency=1)
    errback = proj.on_error.s()

    results = [
        proj.send.apply_async((user, n), link_error=errback) for n in range(3) for user in "AB"
    ]
    assert [result.get(timeout=60) for result in results] == [0, 0, 1, 1, 2, 2]
    a = project.records("A")
    assert [(each.n, each.retries) for each in a] == [(0, 0), (0, 0), (1, 0), (2, 0)]
    assert a[1].time - a[0].time >= 2.5
    assert project.records("B")[0].time < a[1].time

    with pytest.raises(TooManyDeliveries):
        proj.hopeless.apply_async(link_error=errback).get(timeout=60)
    assert len(project.records("hopeless")) == 3
    assert [each.error for each in project.wait_records(1, "errback")] == ["TooManyDeliveries"]

    first, second = proj.ask.delay(1000, 100), proj.ask.delay(900, 900)
    assert (first.get(timeout=60), second.get(timeout=60)) == (100, 900)

    assert proj.nested.delay(1, 2).get(timeout=60) == "both"
    with pytest.raises(InvalidRule, match="already holds"):
        proj.nested.delay(1, 1).get(timeout=60)


def test_retry_after_backs_off_and_pauses_only_the_rules_that_it_names(project):
    proj = project.define("""
        a, b, c = LeakyBucket("9/s"), SlidingLog("9/s", name="b"), Concurrency(9, name="c")

        @task
        @throttled(a, b, c)
        def narrow():
            raise RetryAfter("1h", rule=[a, b])

        @task
        @throttled("100/s")
        def vague():
            record("vague")
            raise RetryAfter("in a while")
    """)
    project.worker(pool="threads")
    proj.narrow.delay()
    proj.vague.delay()
    first, second, third = (each.time for each in project.wait_records(3)[:3])
    assert second - first >= 1
    assert third - second >= 2
    assert {each.name: each.paused for each in project.throttler.status("narrow")} == {
        "narrow:leaky-bucket/s": True,
        "b": True,
        "c": False,
    }


def test_a_job_that_settles_in_an_outage_succeeds(project, own_redis):
    proj = project.define(
        """
        tokens = TokenBucket("1/h", burst=10)

        @task
        @throttled(tokens)
        def ask():
            record("ask")
            wait_for_file("down")
            tokens.settle(5)
            return "done"
        """,
        throttle_url=own_redis.url,
    )
    worker = project.worker(pool="threads")
    result = proj.ask.delay()
    project.wait_records(1)
    own_redis.kill()
    project.touch("down")
    assert result.get(timeout=60) == "done"
    assert "Could not settle" in worker.output

"""Slips in putting the decorator on a task. None may pass in silence."""

import pytest

from throttle import InvalidJob, InvalidRule, throttled

STACKED = """
    import functools

    def logged(function):
        {wraps}
        def wrapper(*args):
            return function(*args)
        return wrapper

    @app.task(name="send", shared=False, autoretry_for=(OSError,))
    @logged
    @logged
    @throttled("1/day")
    def send():
        pass
"""


def test_a_decorator_that_hides_the_rules_stops_the_worker(project):
    project.define(STACKED.format(wraps=""))
    with pytest.raises(RuntimeError, match=r"A decorator on send hides .* functools\.wraps"):
        project.worker(pool="solo")


def test_a_decorator_with_wraps_keeps_the_rules(project):
    send = project.define(STACKED.format(wraps="@functools.wraps(function)")).send
    project.worker(pool="solo")
    send.delay().get(timeout=60)
    send.delay()
    project.wait_held("send", 1)


def test_a_bad_setting_stops_the_worker_with_one_line(project):
    project.define(STACKED.format(wraps="@functools.wraps(function)"), throttle_lease="soon")
    worker = project.worker(pool="solo", wait=False)
    assert worker.popen.wait(60) == 1
    assert "throttle_lease" in worker.output
    assert "Traceback" not in worker.output


def test_what_has_no_effect_is_warned_of(project):
    proj = project.define("""
        @throttled("1/s")
        def helper():
            pass

        @task
        @throttled("100/s")
        def send(n):
            if n == 0 and not os.path.exists("told"):
                open("told", "w").close()
                raise RetryAfter(0.1, rule="typo")
    """)
    worker = project.worker(pool="solo")
    for result in [proj.send.delay(n) for n in range(3)]:
        result.get(timeout=60)
    assert "helper is @throttled but is no task" in worker.output
    assert "names no rule of send" in worker.output


def test_a_rules_option_on_the_decorator():
    with pytest.raises(InvalidRule, match=r"not key=\. Other options belong to a rule"):
        throttled("1/s", key="user")


def test_an_async_function():
    async def fetch():
        pass

    with pytest.raises(InvalidRule, match="fetch is async"):
        throttled("1/s")(fetch)


BATCHES = """
    from celery_batches import Batches

    @task(base=Batches, flush_every=3, flush_interval=0.2)
    {decorator}
    def index(requests):
        for request in requests:
            record("index", n=request.args[0])

    @task
    @throttled("100/s")
    def send():
        return "sent"
"""


def test_a_task_with_its_own_strategy_stops_the_worker(project):
    project.define(BATCHES.format(decorator='@throttled("10/s")'))
    with pytest.raises(RuntimeError, match=r"index has a Strategy .* Throttler\.acquire inside"):
        project.worker(pool="solo")


def test_such_a_task_works_beside_throttled_ones(project):
    proj = project.define(BATCHES.format(decorator=""))
    project.worker()
    for n in range(30):
        proj.index.delay(n)
    assert proj.send.delay().get(timeout=60) == "sent"
    assert sorted(each.n for each in project.wait_records(30)) == list(range(30))


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent"])
def test_no_error_in_a_callback_leaks_a_slot_or_a_permit(project, pool):
    proj = project.define(
        """
        from celery.worker.request import Request

        class Faulty(Request):
            def on_accepted(self, *args):
                super().on_accepted(*args)
                if self.args == ["accepted"]:
                    raise ValueError("on_accepted")

            def on_failure(self, *args, **kwargs):
                raise ValueError("on_failure")

        @signals.task_received.connect(weak=False)
        def spoil(request, **_):
            if request.args == ["unpicklable"]:
                request.request_dict["lock"] = __import__("threading").Lock()

        def body(fault):
            if fault == "failure":
                raise KeyError
            return fault

        @task(Request=Faulty)
        @throttled(Concurrency(1))
        def send(fault):
            return body(fault)

        @task(Request=Faulty)
        def ordinary(fault):
            return body(fault)
        """,
        throttle_lease=600,
    )
    project.worker(pool=pool, concurrency=1)
    proj.send.delay("unpicklable")
    for task in proj.send, proj.ordinary:
        for fault in "accepted", "failure":
            task.delay(fault)
    for task in proj.send, proj.ordinary:
        assert task.delay("none").get(timeout=60) == "none"


def test_a_selector_that_exits_fails_only_its_job(project):
    proj = project.define("""
        import sys

        @task
        @throttled(LeakyBucket("100/s", key=lambda user: user or sys.exit(3)))
        def send(user):
            return user
    """)
    project.worker(pool="solo")
    with pytest.raises(InvalidJob, match="SystemExit"):
        proj.send.delay(None).get(timeout=60)
    assert proj.send.delay("ann").get(timeout=60) == "ann"

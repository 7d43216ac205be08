"""Slips in putting the decorator on a task. None may pass in silence."""

import pytest

from throttle import InvalidRule, throttled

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

        @task(rate_limit="1/h")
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
    assert "send is @throttled, so its rate_limit is ignored" in worker.output
    assert "names no rule of send" in worker.output


def test_a_rules_option_on_the_decorator():
    with pytest.raises(InvalidRule, match=r"not key=\. Options belong to a rule"):
        throttled("1/s", key="user")


def test_an_async_function():
    async def fetch():
        pass

    with pytest.raises(InvalidRule, match="fetch is async"):
        throttled("1/s")(fetch)

"""Callers that wait in `acquire` show on the page, in the metrics and in the command line."""

from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import open_rule, stat
from tests.flower.sites import Site


def test_a_caller_that_waits_is_shown(project, page):
    module = project.define("""
        api = LeakyBucket("1/h", name="api")

        @task
        @throttled(api)
        def call(): ...
    """)
    site, throttler = Site(project), project.throttler

    def call():
        with throttler.acquire(module.api, timeout="2h"):
            pass

    call()
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(call)
        try:
            expect(stat(open_rule(page, site, "api"), "callers")).to_have_text("1")
            wait_for(lambda: site.metric("throttle_callers", rule="api") == 1, "the metric")
            status = project.celery("throttle", "status")
            assert status.popen.wait(60) == 0
            assert "1 caller waiting in acquire or spend" in status.output
        finally:
            throttler.override("api", "unlimited")
        waiting.result(60)

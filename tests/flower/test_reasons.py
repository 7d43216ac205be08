"""The pages say who paused and why, since when a key has failed, and which limits were set."""

import pytest
from playwright.sync_api import expect

from tests.flower.browsing import key_row, open_rule, stat, steer

MARKUP = "<b>ticket</b> 7"


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        @task
        @throttled(LeakyBucket("100/s", key="host", name="hooks"))
        def deliver(host):
            raise RetryAfter(3600) from ConnectionError("<i>no route</i>")
    """)
    shared_project.worker(pool="threads")
    return shared_project


def test_a_back_off_and_a_pause_say_why(project, site, page):
    job = project.module.deliver.delay("down")
    card = open_rule(page, site, "hooks")
    why = stat(key_row(page, "down"), "why")
    expect(why).to_contain_text("failing since 2")
    expect(why).to_contain_text("UTC: ConnectionError: <i>no route</i>")
    steer(page, card, "Pause", reason=MARKUP)
    expect(stat(card, "why")).to_contain_text(f"UTC: {MARKUP}")
    page.goto(f"{site.url}/throttles/explain?task_id={job.id}")
    expect(stat(page, "pause")).to_contain_text(f"UTC: {MARKUP}")


def test_a_set_limit_is_counted_and_listed(project, site, page):
    project.throttler.set_limit("hooks", "3/s", key="acme")
    open_rule(page, site, "hooks").get_by_role("link", name="1 key", exact=True).click()
    expect(key_row(page, "acme")).to_contain_text("3/s set for this key")

"""What the cards say in the cases that bring someone to the page.

tests/store/test_outlook.py and test_shown_limits.py check the figures themselves.
"""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import confirm, fill, last_toast, open_rule, stat, steer
from tests.flower.sites import Site


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        def declare(name, rule, body=lambda who: None):
            def run(who=None):
                record(name)
                body(who)
            run.__name__ = run.__qualname__ = name
            globals()[name] = task(throttled(rule)(run))

        def nap(who):
            time.sleep(0.03)

        def call(who):
            if who == "dead":
                raise RetryAfter(1, max_deliveries=1000)

        declare("grows", LeakyBucket("1/h", name="grows"))
        declare("tenants", LeakyBucket("1/h", key="who", name="tenants"))
        declare("hooks", LeakyBucket("50/s", key="who", name="hooks"), call)
        declare("tries", LeakyBucket("1/h", name="tries", enforce=False), nap)
        declare("crawls", LeakyBucket("300/s", key="who", name="crawls", adapt=True))
        declare("closed", LeakyBucket("5/s", name="closed", during={"* * * * *": "paused"}))
        soon = f"* {(time.gmtime().tm_hour + 3) % 24} * * *"
        declare("later", LeakyBucket("5/s", name="later", during={soon: "9/s"}))
        declare("adapts", LeakyBucket("10/s", name="adapts", adapt=True))
        declare("bursts", TokenBucket("5/s", burst=5, name="bursts"))
        declare("idles", LeakyBucket("5/s", name="idles", margin=0))
    """)
    shared_project.worker(pool="threads")
    return shared_project


@pytest.fixture(scope="module")
def site(project):
    return Site(project)


def test_a_backlog_that_grows_has_an_end_only_if_no_more_arrive(project, site, page):
    card, stop = open_rule(page, site, "grows"), threading.Event()

    def send():
        while not stop.wait(0.2):
            project.module.grows.delay()

    sender = threading.Thread(target=send)
    sender.start()
    try:
        said = r"Growing by \S+ a \w+\.\s+The backlog ends in about .*, if no more arrive"
        expect(stat(card, "outlook")).to_contain_text(re.compile(said))
        expect(stat(card, "drain")).to_have_text("growing")
    finally:
        stop.set()
        sender.join()
    expect(stat(card, "outlook")).not_to_contain_text("Growing")


def test_a_paused_key_is_named_apart_from_the_others_end(project, site, page):
    project.throttler.pause("tenants", key="<b>acme")
    for who in ("<b>acme", "<b>acme", "other", "other"):
        project.module.tenants.delay(who)
    project.wait_records(1, "tenants")
    project.wait_held("tenants", 3)
    outlook = stat(open_rule(page, site, "tenants"), "outlook")
    expect(outlook).to_contain_text(re.compile(r"other keys' backlog ends in about (5\d min|1 h)"))
    expect(outlook).to_contain_text('2 jobs with no end: key "<b>acme" is paused.')
    expect(outlook).not_to_contain_text("No end")
    assert site.metric("throttle_stalled", rule="tenants") == 0


def test_jobs_that_leave_only_by_failing_have_no_end(project, site, page):
    for _ in range(5):
        project.module.hooks.delay("dead")
    card = open_rule(page, site, "hooks")
    expect(stat(card, "outlook")).to_contain_text(re.compile("No end.*refuses every job", re.S))
    expect(stat(card, "drain")).to_have_text("-")
    project.throttler.pause("hooks")


def test_a_busy_worker_counts_each_job_once_that_would_have_been_held(project, site, page):
    for _ in range(40):
        project.module.tries.delay()
    project.wait_records(40, "tries")
    card = open_rule(page, site, "tries")
    expect(card).to_contain_text("would have held 39 jobs")
    steer(page, card, "Override", limit="50/s")
    expect(last_toast(page)).to_contain_text("tries is not enforced, so this holds no job")


def test_an_adaptive_rule_says_so_and_gives_its_keys_range(project, site, page):
    project.throttler.override("crawls", "40/s", key="weak")
    for who in ("weak", "well"):
        project.module.crawls.delay(who)
    card = open_rule(page, site, "crawls")
    expect(card).to_contain_text("Adapts, up to 300/s for each key")
    expect(stat(card, "key-limits")).to_contain_text("keys now have from 4/s to 30/s, adapted")


def test_a_schedule_shows_with_the_true_source(project, site, page):
    card = open_rule(page, site, "closed")
    expect(stat(card, "schedule")).to_contain_text("Paused By its schedule")
    expect(stat(card, "source")).to_have_count(0)
    steer(page, card, "Override", limit="50/s", duration="2h")
    expect(last_toast(page)).to_contain_text("It is paused")
    expect(stat(card, "source")).to_contain_text(re.compile(r"override for another (1 h 5|2 h)"))
    expect(stat(open_rule(page, site, "later"), "schedule")).to_contain_text(
        re.compile(r"has 5/s for another \d h.*, and then 9/s")
    )


def test_an_override_says_what_will_be_in_force(project, site, page):
    steer(page, open_rule(page, site, "adapts"), "Override", limit="50/s")
    expect(last_toast(page)).to_contain_text("That is its ceiling. In force is 5/s, adapted")
    answer = site.post("/api/throttles/override", target="adapts", limit="70/s").json()
    assert "In force is 7/s" in answer["warnings"][0]
    dialog = fill(page, open_rule(page, site, "bursts"), "Override", burst="0.5")
    confirm(dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("Jobs cost more than 5/s, burst 0.5")
    assert not project.throttler.status("bursts")[0].overrides


def test_the_chart_of_an_idle_rule_keeps_an_override_that_has_ended(project, site, page):
    project.throttler.override("idles", "50/s", duration=3)
    plot = open_rule(page, site, "idles", window=900).locator(".throttles-plot")

    def limits():
        return json.loads(plot.get_attribute("data-limits"))

    wait_for(lambda: max(limits()) > 5 and limits()[-1] == 5, "the override's end on the chart")
    assert limits()[0] == 5
    assert sum(each > 5 for each in limits()) <= 2

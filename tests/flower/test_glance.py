"""What the pages tell at a glance, and whether everyone can read and press them."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import confirm, fill, key_row, open_card, open_rule, press, stat, steer

AUDIT = (Path(__file__).parent / "audit.js").read_text()


@pytest.fixture(scope="module")
def project(shared_project):
    module = shared_project.define("""
        def declare(name, *rules):
            def run(who=None, size=1):
                record(name)
            run.__name__ = run.__qualname__ = name
            globals()[name] = task(throttled(*rules)(run))

        declare("idles", LeakyBucket("1/s", name="a-idle", key=Host()))
        declare("costs", TokenBucket("1000/s", burst=1000, name="b-cost", cost="size"))
        declare("tries", LeakyBucket("1/h", name="c-trial", enforce=False))
        declare("warms", LeakyBucket("100/s", name="d-warm", warm_up="1min"))
        declare("adapts", LeakyBucket("10/h", name="e-adapts", key="who", adapt=True))
        slow = LeakyBucket("1/h", name="x-slow", key="who")
        declare("waits", slow, Concurrency(9, name="x-slots"))
        declare("stops", LeakyBucket("1/s", name="y-paused"), Concurrency(9, name="z-stopped"))
    """)
    shared_project.worker("-E", pool="threads")
    shared_project.throttler.pause("y-paused")
    module.stops.delay()
    for _ in range(4):
        module.waits.delay("acme")
    shared_project.wait_held("x-slow", 3)
    return shared_project


def charted(card, series):
    return json.loads(card.locator(".throttles-plot").get_attribute(f"data-{series}"))


def test_problems_come_first_then_backlogs_and_each_says_why(site, page):
    stopped = open_card(page, site, "z-stopped")
    expect(page.get_by_role("heading", level=3)).to_have_text(
        [
            *("y-paused", "z-stopped", "x-slots", "x-slow"),
            *("a-idle", "b-cost", "c-trial", "d-warm", "e-adapts"),
        ]
    )
    expect(stopped).to_contain_text("Its jobs wait for the pause of y-paused")
    expect(stat(stopped, "outlook")).to_contain_text("the pause has no end")
    outlook = stat(page.get_by_role("article", name="x-slots"), "outlook")
    expect(outlook).to_contain_text(re.compile(r"ends in about (2 h 5\d min|3 h)\.\s+x-slow sets"))


def test_a_card_says_whom_its_limit_is_for(site, page):
    expect(open_card(page, site, "a-idle")).to_contain_text("1/s for each machine")
    expect(page.get_by_role("article", name="x-slow")).to_contain_text("1/h for each key")


def test_a_cost_rules_chart_is_in_the_limits_units(project, site, page):
    for _ in range(3):
        project.module.costs.delay(size=250)
    card = open_rule(page, site, "b-cost")
    wait_for(lambda: sum(charted(card, "starts")) == 750, "the costs on the chart")
    assert sum(charted(card, "arrivals")) == 750
    expect(card).to_contain_text("units of cost a second")


def test_what_if_forecasts_and_can_be_applied_and_is_then_listed(project, site, page):
    card = open_rule(page, site, "x-slow")
    what_if = page.get_by_role("form", name="What if")
    what_if.get_by_role("textbox").fill("fast")
    expect(what_if).to_contain_text("is not a rate")
    what_if.get_by_role("textbox").fill("1/day")
    expect(what_if).to_contain_text(re.compile(r"3 jobs would end in about (2 d \d+ h|3 d)"))
    assert not project.throttler.status("x-slow")[0].overrides
    dialog = fill(page, what_if, "Apply")
    expect(dialog.get_by_label("New limit")).to_have_value("1/day")
    confirm(dialog)
    expect(stat(card, "source")).to_contain_text("set by an override")
    newest = page.locator("#throttles-changes tbody tr").first
    expect(newest).to_contain_text(re.compile(r"Override x-slow.*1/h", re.DOTALL))
    press(card, "Clear override")
    expect(stat(card, "limit")).to_have_text("1/h")


def test_the_chart_draws_the_limit_as_it_moved(project, site, page):
    card = open_rule(page, site, "d-warm")
    for _ in range(40):
        project.module.warms.delay()
    expect(stat(card, "source")).to_contain_text("warms up")
    wait_for(lambda: len({each for each in charted(card, "limits") if each and each < 90}) > 1)
    assert site.metric("throttle_limit_source", rule="d-warm", source="warm-up") == 1
    project.wait_records(40, "warms")


def test_a_key_shows_its_override_beside_what_it_has_learnt(project, site, page):
    project.throttler.override("e-adapts", "20/h", key="acme")
    project.module.adapts.delay("acme")
    job = project.module.adapts.delay("acme")
    project.wait_records(1, "adapts")
    open_rule(page, site, "e-adapts")
    expect(key_row(page, "acme")).to_contain_text(
        "2/h adapted to the downstream Override to 20/h until cleared"
    )
    page.goto(f"{site.url}/throttles/explain?task_id={job.id}")
    expect(stat(page, "limit")).to_have_text("2/h, adapted to the downstream")
    project.throttler.purge("e-adapts")


def test_an_unenforced_rule_shows_what_it_would_do_and_can_be_switched(project, site, page):
    for _ in range(3):
        project.module.tries.delay()
    project.wait_records(3, "tries")
    card = open_rule(page, site, "c-trial")
    expect(card).to_contain_text(re.compile(r"would have held 2 jobs so far,\s+and made one wait"))
    assert site.metric("throttle_enforced", rule="c-trial") == 0
    assert site.metric("throttle_jobs_would_hold_total", rule="c-trial") == 2
    assert site.metric("throttle_would_wait_seconds", rule="c-trial") > 7000
    steer(page, card, "Enforce")
    project.module.tries.delay()
    expect(stat(card, "held")).to_have_text("1")
    steer(page, page, "Reset")
    project.wait_records(4, "tries")
    project.module.tries.delay()
    project.wait_held("c-trial", 1)
    steer(page, page, "Stop enforcing")
    project.wait_records(5, "tries")


def faults(page, selector):
    """Audit in both of Flower's themes, which is far quicker than loading the page in each."""
    found = []
    for theme in ("dark", "light"):
        page.evaluate("theme => { document.documentElement.dataset.bsTheme = theme }", theme)
        found += [f"{theme}: {each}" for each in page.evaluate(AUDIT, selector)]
    return found


@pytest.mark.parametrize("width", [360, 1280])
def test_contrast_and_touch_targets(project, site, open_page, width):
    page = open_page(viewport={"width": width, "height": 700})
    project.throttler.pause("x-slow", key="other", duration="1h")
    project.throttler.override("x-slow", "2/h", key="other")
    job = project.throttler.jobs("x-slow")[0].task_id
    rule_pages = [f"/rule?name={each}" for each in ("no", "x-slow&key=other", "x-slow&keys=all")]
    for path in ["", f"/explain?task_id={job}", *rule_pages]:
        page.goto(f"{site.url}/throttles{path}")
        expect(page.locator("#throttles-pulse")).to_have_text("Live")
        assert faults(page, "main, .app-navbar") == []
        assert page.evaluate("() => document.documentElement.scrollWidth") <= width
    for control, fields in [("Override", {"limit": "x"}), ("Pause", {"key": "new"})]:
        dialog = fill(page, page.get_by_role("article"), control, **fields)
        confirm(dialog)
        expect(dialog.get_by_role("alert")).to_be_visible()
        assert faults(page, "dialog") == []
        press(dialog, "Close")
    page.evaluate("() => { bootstrap.Toast.prototype.hide = () => {} }")  # However slow this is.
    steer(page, page.get_by_role("article"), "Purge", key="other")
    steer(page, page.get_by_role("article"), "Override", key="acme")
    assert faults(page, ".toast") == []
    project.throttler.clear_override("x-slow")

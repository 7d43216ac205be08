"""One key's page, finding a key, pages of changes, and changing an override. No worker runs."""

import re

import pytest
from playwright.sync_api import expect

from tests.flower.browsing import (
    button,
    confirm,
    fill,
    key_row,
    last_toast,
    open_rule,
    press,
    stat,
    steer,
)


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        def declare(name):
            def run(who): ...
            run.__name__ = run.__qualname__ = f"{name}_task"
            rule = TokenBucket("1/h", burst=2, name=name, key="who")
            globals()[name] = task(throttled(rule)(run))

        for name in ("own", "later", "logs", "timed"):
            declare(name)

        @task
        @throttled(LeakyBucket("1/h", name="pool", key=AnyOf("us", "eu")))
        def pool(who): ...
    """)
    return shared_project


def enqueue(project, rule, keys, **options):
    task = getattr(project.module, rule)
    return project.throttler.enqueue_many(task.s(key).set(**options) for key in keys)


def controlled(project, rule):
    [status] = project.throttler.status(rule)
    return [
        sorted("all" if each.all_keys else each.key for each in controls)
        for controls in (status.pauses, status.overrides)
    ]


def test_its_figures_and_controls_are_its_own_and_a_wider_one_asks(project, site, page):
    enqueue(project, "own", "aabbbbb")
    for key, limit in [({}, "5/h"), ({"key": "a"}, "7/h")]:
        project.throttler.pause("own", **key)
        project.throttler.override("own", limit, **key)
    card = open_rule(page, site, "own", key="a")
    expect(stat(card, "held")).to_have_text("2")
    expect(stat(card, "limit")).to_have_text("7/h, burst 2")
    assert page.locator(".throttles-chart, .throttles-totals").count() == 0
    for control in ("Resume", "Clear override"):
        press(card, control)
        expect(button(card, control)).to_have_count(0)
    assert controlled(project, "own") == [["all"], ["all"]]
    for control in ("Resume", "Clear override"):
        dialog = fill(page, card, f"{control} for all keys")
        expect(dialog.get_by_role("heading")).to_have_text(f"{control} own for all keys")
        confirm(dialog)
        expect(dialog).to_be_hidden()
    assert controlled(project, "own") == [[], []]


def test_a_key_of_a_pool_is_not_said_to_have_no_jobs(project, site):
    enqueue(project, "pool", "ab")
    text = site.get("/throttles/rule", name="pool", key="eu").text
    assert ("One key of pool" in text, "No job is held" in text) == (True, False)


def test_a_key_whose_jobs_all_have_a_countdown_is_found(project, site, page):
    enqueue(project, "later", ["t1", "t1", *(f"t1{n}" for n in range(30))], countdown=3600)
    open_rule(page, site, "later")
    page.get_by_label("Find a key").fill("t1")
    expect(page.locator("#throttles-keys code").first).to_have_text("t1")
    key_row(page, "t1").get_by_role("link").click()
    expect(stat(page, "held")).to_have_text("2")
    expect(stat(page, "due")).to_have_text("0")


def test_who_overrode_it_can_be_reached_after_ten_cancels(project, site, page):
    project.throttler.override("logs", "9/h", key="a")
    for task_id in enqueue(project, "logs", "b" * 10):
        project.throttler.cancel(task_id)
    rows = page.locator("#throttles-changes tbody tr")
    open_rule(page, site, "logs")
    expect(rows).to_have_text([re.compile("Cancel")] * 10)
    page.get_by_role("link", name="Older changes").click()
    expect(rows).to_have_text([re.compile("Override logs")])
    expect(rows).to_be_in_viewport()
    page.get_by_role("link", name="Newest changes").click()
    expect(rows).to_have_count(10)
    open_rule(page, site, "logs", key="a")
    expect(rows).to_have_text([re.compile("Override logs")])

    def listed(**query):
        return site.get("/api/throttles/changes", target="logs", **query).json()["changes"]

    assert listed(after=listed(limit=10)[-1]["number"]) == listed(key="a") == listed()[10:]


def test_a_what_if_keeps_the_overrides_end_and_has_one_burst(project, site, page):
    def override():
        [found] = project.throttler.status("timed")[0].overrides
        return found

    project.throttler.override("timed", "5/h", duration="1d2h20m")  # The dialog offers 1d2h.
    left = override().remaining
    card = open_rule(page, site, "timed")
    what_if = page.get_by_role("form", name="What if")
    what_if.get_by_role("textbox").fill("1/s, burst 9")
    dialog = fill(page, what_if, "Apply")
    expect(dialog.get_by_label("New limit")).to_have_value("1/s")
    expect(dialog.get_by_label("Burst")).to_have_value("9")
    dialog.get_by_label("New limit").fill("1/s, burst 4")
    confirm(dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("Give only one")
    dialog.get_by_label("New limit").fill("1/s")
    dialog.get_by_label("Burst").fill("3")
    confirm(dialog)
    expect(last_toast(page)).to_contain_text("1/s, burst 3")
    assert left - 600 < override().remaining < left + 600

    answer = site.post("/api/throttles/override", target="timed", limit="2/s", keep_end=True)
    assert (answer.status, override().remaining > left - 600) == (200, True)
    steer(page, card, "Override", duration="5m")
    assert override().remaining <= 300
    dialog = fill(page, card, "Override", duration="")
    confirm(dialog)
    press(dialog, "Override anyway")
    expect(dialog).to_be_hidden()
    assert override().remaining is None

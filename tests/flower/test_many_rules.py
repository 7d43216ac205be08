"""Finding one's way among 60 rules, on pages where nothing moves by itself. No worker runs."""

import re

import pytest
from playwright.sync_api import expect

from tests.flower.browsing import (
    PHONE,
    button,
    confirm,
    fill,
    open_rule,
    press,
    wait_refreshed,
)


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        def declare(name):
            def run(who, note=None): ...
            run.__name__ = run.__qualname__ = f"{name}_task"
            globals()[name] = task(throttled(LeakyBucket("1/h", name=name, key="who"))(run))

        for n in range(60):
            declare(f"r{n:02}")
    """)
    return shared_project


@pytest.fixture
def throttler(project):
    yield project.throttler
    for status in project.throttler.status():
        if status.held:
            project.throttler.purge(status.name)
        if status.pauses:
            project.throttler.resume(status.name, keys=True)


def rule(page, name):
    return page.get_by_role("article", name=name, exact=True)


def names(page):
    return page.locator("#throttles-rules h3")


def top_of(element):
    return element.bounding_box()["y"]


def near(top):
    return pytest.approx(top, abs=1)


def test_the_worst_come_first_the_quiet_are_rows_and_any_can_be_found(
    project, throttler, site, page
):
    for name in ("r30", "r40"):
        throttler.pause(name)
    throttler.enqueue(project.module.r40.s("a"))
    page.goto(f"{site.url}/throttles")
    assert names(page).all_inner_texts()[:3] == ["r40", "r30", "r00"]
    assert page.locator(".throttles-rule").count() == 2
    assert page.evaluate("() => document.documentElement.scrollHeight / innerHeight") < 7
    summary = page.get_by_role("region", name="Rules in trouble")
    expect(summary).to_have_text("2 of 60 rules in trouble Paused r40, r30")

    page.get_by_label("Find a rule").fill(" R17_task ")
    expect(names(page)).to_have_text(["r17"])
    expect(button(rule(page, "r17"), "Pause")).to_be_visible()
    page.get_by_label("Find a rule").fill("nothing")
    expect(page.locator("#throttles-rules")).to_contain_text("No rule's name")
    summary.get_by_role("link").click()
    expect(names(page)).to_have_text(["r40", "r30"])


def test_a_card_that_is_paused_stays_under_the_pointer(throttler, site, page):
    page.goto(f"{site.url}/throttles?match=r1")
    order, card = names(page).all_inner_texts(), rule(page, "r17")
    dialog = fill(page, card, "Pause")
    top = top_of(card)
    confirm(dialog)
    expect(button(card, "Resume")).to_be_visible()
    assert (names(page).all_inner_texts(), top_of(card)) == (order, near(top))

    card.locator("figure").hover()
    top = top_of(card.locator("figure"))
    throttler.pause("r10")
    throttler.resume("r17")
    throttler.pause("r16")
    expect(rule(page, "r16")).to_contain_text("until resumed")
    assert top_of(card.locator("figure")) == near(top)
    press(page, "Update list")
    expect(names(page).nth(1)).to_have_text("r16")


def test_nothing_moves_for_someone_who_only_watches_on_a_phone(throttler, site, open_page):
    throttler.pause("r05")
    page = open_page(**PHONE)
    page.goto(f"{site.url}/throttles")
    watched = rule(page, "r20")
    watched.evaluate("each => each.scrollIntoView({block: 'center'})")
    order, top = names(page).all_inner_texts(), top_of(watched)
    throttler.resume("r05")
    throttler.pause("r21")
    expect(rule(page, "r21")).to_contain_text("Paused")
    assert (names(page).all_inner_texts(), top_of(watched)) == (order, near(top))
    assert page.locator(".throttles-rule h3").all_inner_texts() == ["r05"]
    assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    press(page, "Update list")
    expect(page.locator(".throttles-rule h3")).to_have_text(["r21"])


def test_next_jobs_keep_their_rows_and_cancel_names_the_job(project, throttler, site, page):
    ids = throttler.enqueue_many(project.module.r01.s("acme", note=n) for n in range(4))
    open_rule(page, site, "r01")
    rows = [page.locator("#throttles-jobs tr", has_text=each) for each in ids]
    button(rows[2], "Cancel").hover()
    top = top_of(rows[2])
    throttler.cancel(ids[0])
    expect(button(rows[0], "Cancel")).to_be_hidden()
    assert top_of(rows[2]) == near(top)
    page.mouse.down()
    page.mouse.up()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("the key acme of r01. Its arguments are ('acme',) {'note': 2}")
    confirm(dialog)
    expect(button(rows[2], "Cancel")).to_be_hidden()
    expect(rows[2]).to_be_focused()
    assert [job.task_id for job in throttler.jobs("r01")] == [ids[1], ids[3]]
    press(page.locator("#next-jobs"), "Update list")
    expect(page.locator("#throttles-jobs tbody tr")).to_have_count(2)


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop", "phone"])
def test_the_focus_and_a_links_goal_are_in_sight(throttler, site, open_page, options):
    throttler.pause("r12", key="a")
    page = open_page(**options)
    page.goto(f"{site.url}/throttles?match=r1")
    bar = page.locator(".app-navbar").bounding_box()["height"]
    button(rule(page, "r14"), "Pause").focus()
    for _ in range(14):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate("() => document.activeElement.getBoundingClientRect().top") >= bar
    for _ in range(2):  # From the overview, and then on the rule's own page.
        page.get_by_role("link", name="See the keys").click()
        page.wait_for_url(re.compile("#keys"))
        wait_refreshed(page)
        expect(page.locator("#throttles-keys tbody tr")).to_be_in_viewport(ratio=0.99)
        assert page.locator("#keys").bounding_box()["y"] >= bar

"""Each control does what it says, to the key that it names, once."""

import re

import pytest
from playwright.sync_api import expect

from tests.flower.browsing import (
    button,
    confirm,
    fill,
    key_row,
    last_toast,
    open_card,
    open_rule,
    press,
    stat,
    steer,
    wait_refreshed,
)


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        def declare(name, *rules):
            def run(who=None, rest=None):
                if rest:
                    raise RetryAfter(rest)
            run.__name__ = run.__qualname__ = name
            globals()[name] = task(throttled(*rules)(run))

        for name in ("clicks", "sorts", "tenants", "warns", "pages", "counts", "stops", "naps"):
            declare(f"{name}_task", TokenBucket("1/day", burst=1, name=name, key="who"))
        declare("rests_task", LeakyBucket("100/s", name="rests"))
        declare("slots_task", Concurrency(2, name="slots"))

        class Gated(type(app.backend)):
            def store_result(self, *args, **options):
                wait_for_file("gate")
                return super().store_result(*args, **options)

        stops_task.backend = Gated(app=app, url=app.conf.result_backend)
    """)
    shared_project.worker(pool="threads")
    return shared_project


def hold(project, rule, **counts):
    """Pause each key, and give it so many more jobs."""
    expected = project.held(rule) + sum(counts.values())
    for key, count in counts.items():
        project.throttler.pause(rule, key=key)
        for _ in range(count):
            getattr(project.module, f"{rule}_task").delay(key)
    project.wait_held(rule, expected)


def status(project, rule):
    return project.throttler.status(rule)[0]


def paused_keys(project, rule):
    return sorted(each.key for each in status(project, rule).pauses if not each.all_keys)


def test_a_control_looks_off_until_it_would_work(site, page):
    scripts = []
    page.route("**/main.js", lambda route: scripts.append(route))
    with page.expect_request("**/main.js"):
        page.goto(f"{site.url}/throttles/rule?name=rests", wait_until="commit")
    expect(button(page, "Pause")).to_have_css("pointer-events", "none")
    scripts[0].continue_()
    expect(fill(page, page, "Pause")).to_be_visible()


def test_a_double_click_resumes_one_key(project, site, page):
    for key in "abc":
        project.throttler.pause("clicks", key=key)
    open_rule(page, site, "clicks", keys="all")
    first = page.locator("#throttles-keys tbody tr").first
    key = first.locator("code").inner_text()
    button(first, "Resume").hover()
    page.mouse.down()
    page.mouse.up()
    expect(button(key_row(page, key), "Resume")).to_be_hidden()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.keyboard.press("Enter")
    wait_refreshed(page)
    assert paused_keys(project, "clicks") == sorted({*"abc"} - {key})
    expect(page.locator(".toast")).to_have_text([f"Resumed the key {key} of clicks."])
    expect(page.get_by_role("region", name="Keys")).to_be_focused()


def test_a_focused_button_follows_its_key_when_the_table_sorts_again(project, site, page):
    hold(project, "sorts", a=3, b=1)
    open_rule(page, site, "sorts")
    button(key_row(page, "b"), "Resume").focus()
    hold(project, "sorts", b=5)
    expect(key_row(page, "b")).to_contain_text("6")
    assert page.locator("#throttles-keys code").all_inner_texts() == ["a", "b"]
    button(page.locator("#keys"), "Update list").dispatch_event("click")  # It takes no focus.
    expect(page.locator("#throttles-keys code")).to_have_text(["b", "a"])
    expect(button(key_row(page, "b"), "Resume")).to_be_focused()
    page.keyboard.press("Enter")
    expect(key_row(page, "b")).to_be_focused()
    assert paused_keys(project, "sorts") == ["a"]


def test_a_back_off_is_shown_as_one_and_pause_stays_put(project, site, page):
    card = open_rule(page, site, "rests")
    places = [button(card, "Pause").bounding_box(), button(page, "Reset").bounding_box()]
    job = project.module.rests_task.delay(rest=3600)
    expect(stat(card, "outlook")).to_contain_text("Backing off")
    assert [button(card, "Pause").bounding_box(), button(page, "Reset").bounding_box()] == places
    assert button(card, "Resume").count() == 0
    steer(page, card, "Pause")
    expect(card).to_contain_text("until resumed")
    expect(button(card, "Pause")).to_be_focused()
    project.throttler.cancel(job.id)


def test_a_keys_back_off_moves_no_button_of_its_table(project, site, page):
    hold(project, "naps", b=1)
    project.throttler.override("naps", "9/s", key="a")
    open_rule(page, site, "naps", keys="all")
    pauses = button(page.locator("#throttles-keys"), "Pause")
    places = [each.bounding_box()["x"] for each in pauses.all()]
    height = page.locator("#throttles-keys").bounding_box()["height"]
    project.module.naps_task.delay("a", rest=3600)
    expect(key_row(page, "a")).to_contain_text("Backing off")
    assert [each.bounding_box()["x"] for each in pauses.all()] == places
    assert page.locator("#throttles-keys").bounding_box()["height"] == height
    assert button(key_row(page, "a"), "Resume").count() == 0


def test_purge_counts_what_it_would_take_and_on_a_keys_page_takes_that_key(project, site, page):
    hold(project, "counts", a=2, b=4)
    dialog = fill(page, open_rule(page, site, "counts", key="a"), "Purge")
    expect(dialog).to_contain_text("2 jobs held under the key a of counts: 2 of counts_task.")
    hold(project, "counts", a=1)
    expect(dialog).to_contain_text("3 jobs held under the key a")
    dialog.get_by_label("Applies to").select_option("All keys")
    expect(dialog).to_contain_text("7 jobs held under counts, over all keys")
    dialog.get_by_label("Applies to").select_option("One key")
    confirm(dialog)
    expect(last_toast(page)).to_have_text("Purged 3 jobs of the key a of counts.")
    assert project.held("counts") == 4


def test_a_purge_shows_its_progress_and_stop_stops_it(project, site, page):
    hold(project, "stops", a=120)
    page.clock.install()
    dialog = fill(page, open_rule(page, site, "stops"), "Purge")
    page.clock.pause_at(page.evaluate("() => Date.now() / 1000 + 600"))  # It must not hang up.
    confirm(dialog)
    expect(dialog.get_by_role("status")).to_have_text(re.compile(r"Purged \d+ of 120"))
    expect(button(dialog, "Stop")).to_be_focused()
    with page.expect_response(lambda each: "stop-purge" in (each.request.post_data or "")):
        press(dialog, "Stop")
    project.touch("gate")
    expect(last_toast(page)).to_contain_text("Stopped after purging")
    left = project.held("stops")
    assert 0 < left < 120
    expect(last_toast(page)).to_contain_text(f"purging {120 - left} jobs of stops")


@pytest.mark.parametrize("is_ticked", [False, True])
def test_keys_keep_their_own_controls_unless_told(project, site, page, is_ticked):
    for key in ({}, {"key": "a"}, {"key": "b"}):
        project.throttler.pause("tenants", **key)
        project.throttler.override("tenants", "5/s", **key)
    card = open_rule(page, site, "tenants")
    for control in ("Resume", "Clear override"):
        dialog = fill(page, card, control)
        dialog.get_by_role("checkbox").set_checked(is_ticked)
        confirm(dialog)
        expect(button(card, control)).to_have_count(0)
        expect(card).to_be_focused()
        assert ("2 keys" in last_toast(page).inner_text()) == is_ticked
    found = status(project, "tenants")
    kept = [] if is_ticked else ["a", "b"]
    assert sorted(each.key for each in found.pauses) == kept
    assert sorted(each.key for each in found.overrides) == kept


def test_bad_input_is_refused_in_sight_in_plain_words_with_an_example(project, site, open_page):
    page = open_page(viewport={"width": 700, "height": 330})
    for rule, control, fields, example in [
        ("warns", "Pause", {"duration": "0"}, "like 90s"),
        ("warns", "Pause", {"duration": "soon"}, "like 90s"),
        ("warns", "Pause", {"key": "   "}, "like acme"),
        ("warns", "Purge", {"key": "[1,"}, '["eu", 7]'),
        ("warns", "Override", {"limit": "fast"}, "100/s"),
        ("warns", "Override", {"limit": ""}, "/s"),
        ("warns", "Override", {"burst": "-1"}, "burst 9"),
        ("slots", "Override", {"limit": "5/s"}, "2 at once"),
    ]:
        if f"name={rule}" not in page.url:
            card = open_rule(page, site, rule)
        dialog = fill(page, card, control, **fields)
        confirm(dialog)
        alert = dialog.get_by_role("alert")
        expect(alert).to_contain_text(example)
        expect(alert).to_be_in_viewport(ratio=1)
        assert not re.search(r"\w=|--|`|timedelta|None", alert.inner_text())
        page.keyboard.press("Escape")
        expect(button(card, control)).to_be_focused()
    assert not project.throttler.changes("warns")


def test_what_may_not_be_meant_is_warned_of_first(project, site, page):
    hold(project, "warns", acme=2)
    card = open_rule(page, site, "warns")
    dialog = fill(page, card, "Pause", key="acne")
    confirm(dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("acme")
    dialog.get_by_label("Key", exact=True).fill("acme")
    dialog.get_by_label("Duration").fill("10m")
    press(dialog, "Pause")  # The first warning does not confirm the second.
    expect(button(dialog, "Pause anyway")).to_be_visible()
    assert [(each.key, each.remaining) for each in status(project, "warns").pauses] == [
        ("acme", None)
    ]
    press(dialog, "Pause anyway")
    expect(last_toast(page)).to_have_text("Paused the key acme of warns for 10 min.")

    project.throttler.pause("warns")
    press(key_row(page, "acme"), "Resume")
    expect(last_toast(page)).to_contain_text("Ended the pause of the key acme of warns.")
    expect(last_toast(page)).to_have_class(re.compile("text-bg-warning"))


def test_override_opens_with_what_is_in_force_and_takes_it_back(project, site, page):
    card = open_card(page, site, "slots")
    dialog = fill(page, card, "Override")
    expect(dialog.get_by_label("New limit")).to_have_value("2 at once")
    page.keyboard.type("3 at once\n")
    expect(last_toast(page)).to_have_text("The limit of slots is 3 at once until it is cleared.")

    project.throttler.override("clicks", "7/s", burst=9, key="z", duration="2h")
    dialog = fill(page, open_rule(page, site, "clicks", key="z"), "Override")
    expect(dialog.get_by_label("New limit")).to_have_value("7/s")
    expect(dialog.get_by_label("Burst")).to_have_value("9")
    expect(dialog.get_by_label("Duration")).to_have_value(re.compile("2h|1h5.m"))


def test_many_keys_come_in_stable_pages_and_any_can_be_found(project, site, page):
    keys = [f"tenant-{n}" for n in range(129)]
    for key in [*keys, None]:
        project.throttler.override("pages", "5/s", key=key)
    card = open_rule(page, site, "pages")
    expect(card).to_contain_text("130 keys")
    card.get_by_role("link", name="See the keys").click()
    shown, following = page.locator("#throttles-keys code"), page.get_by_text("Next page")
    expect(following).to_be_visible()
    listed = shown.all_inner_texts()
    wait_refreshed(page)
    assert shown.all_inner_texts() == listed
    while following.count():
        page.goto(site.url + following.get_attribute("href"))
        listed += shown.all_inner_texts()
    assert sorted(listed) == sorted([*keys, "null"])

    page.get_by_label("Find a key").fill("tenant-1")  # 39 other keys begin so.
    expect(shown.first).to_have_text("tenant-1")
    page.get_by_label("Find a key").fill("tenant-77")
    expect(shown).to_have_text(["tenant-77"])
    expect(page.get_by_label("Find a key")).to_be_focused()
    page.get_by_label("Find a key").fill("idle")
    page.get_by_role("link", name="Open idle anyway").click()
    expect(stat(page, "limit")).to_contain_text("1/day")

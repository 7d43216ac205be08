"""The Throttles tab in a real browser, on a real worker."""

import json
import re

import pytest
from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import button, confirm, fill, key_row, open_card, press, stat, steer
from tests.flower.sites import Site
from tests.support.project import most_within

ODD_NAME = "../a/b?c#d&e=%2F+ <i id=y>\"'é"
KEYS = {
    "<b id=x>": '"<b id=x>"',
    None: "null",
    "null": '"null"',
    ("eu", "7"): '["eu", "7"]',
    "": '""',
    " two\nlines\x1b[31m\ud800": r'" two\nlines\u001b[31m\ud800"',
}


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define(f"""
        def declare(name, rule):
            def run(who=None, secret=None):
                record(name, who=who)
            run.__name__ = run.__qualname__ = name
            globals()[name] = task(throttled(rule)(run))

        declare("drains", LeakyBucket("20/s", name="draining"))
        declare("pauses", LeakyBucket("10/s", name="pausing"))
        declare("speeds", LeakyBucket("1/s", name="speeding"))
        declare("purges", LeakyBucket("1/day", name="purging"))
        declare("waits", LeakyBucket("1/h", name="waiting", key="who"))
        declare("bursts", TokenBucket("1/h", burst=2, name="bursting", key="who"))
        declare("counts", Concurrency(2, name="counting"))
        declare("odd", LeakyBucket("1/day", name={ODD_NAME!r}, key="who"))
    """)
    shared_project.worker("-E")  # With threads, Celery can lose an event as it flushes others.
    return shared_project


@pytest.fixture(scope="module")
def site(project):
    (project.folder / "flowerconfig.py").write_text(
        "def format_task(task):\n"
        "    task.kwargs = task.kwargs.replace('hunter2', '***')\n"
        "    return task\n"
    )
    site = Site(project)
    site.wait_hearing(project.app)
    return site


def status(project, rule):
    return project.throttler.status(rule)[0]


def test_the_backlog_appears_and_drains_and_the_chart_remembers(project, site, page, open_page):
    page.goto(site.url)
    page.get_by_role("link", name="Throttles").click()
    expect(page.locator(".nav-link.active")).to_have_text("Throttles")
    card = page.get_by_role("article", name="draining")
    expect(stat(card, "limit")).to_have_text("20/s")
    expect(stat(card, "held")).to_have_text("0")

    project.throttler.pause("drains")  # The task, which the rule's button must resume too.
    for _ in range(40):
        project.module.drains.delay()
    expect(stat(card, "held")).to_have_text("40")
    expect(stat(card, "oldest")).to_have_text(re.compile(r"\d s"))
    press(card, "Resume")
    expect(stat(card, "held")).to_have_text("0")
    project.wait_records(40, "drains")

    def charted(plot, series):
        return sum(json.loads(plot.get_attribute(f"data-{series}")))

    wait_for(lambda: charted(card.locator(".throttles-plot"), "starts") == 40, "a full chart")
    # Without scripts, only what the page came with can show.
    fresh = open_card(open_page(java_script_enabled=False), site, "draining")
    assert charted(fresh.locator(".throttles-plot"), "arrivals") == 40
    assert fresh.locator("path.throttles-limit").count() == 1
    card.locator(".throttles-plot").hover()
    expect(page.locator(".throttles-readout")).to_contain_text("/s arrived")


def test_pause_stops_the_starts(project, site, page):
    card = open_card(page, site, "pausing")
    project.module.pauses.delay()
    project.wait_records(1, "pauses")
    steer(page, card, "Pause", duration="10m")
    expect(card).to_contain_text(re.compile(r"Paused\s+All jobs\s+for another (9|10) min"))
    for _ in range(5):
        project.module.pauses.delay()
    expect(stat(card, "held")).to_have_text("5")
    wait_for(lambda: status(project, "pausing").oldest_wait > 1, "ten turns to pass")
    assert len(project.records("pauses")) == 1
    press(card, "Resume")
    project.wait_records(6, "pauses")


def test_an_override_changes_the_pace(project, site, page):
    card = open_card(page, site, "speeding")
    for _ in range(100):
        project.module.speeds.delay()
    project.wait_records(2, "speeds")
    steer(page, card, "Override", limit="10 per second")
    expect(stat(card, "limit")).to_have_text("10/s")
    expect(card).to_contain_text("in place of 1/s")
    wait_for(lambda: most_within(project.records("speeds"), 3) >= 12, "four times the old pace")
    assert most_within(project.records("speeds"), 2) <= 20 + 4
    press(card, "Clear override")
    expect(stat(card, "limit")).to_have_text("1/s")
    project.throttler.purge("speeding")


def test_a_bad_limit_is_explained_in_the_dialog(project, site, page):
    press(open_card(page, site, "counting"), "Override")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("New limit").fill("<u>many</u>")
    press(dialog, "Override")
    expect(dialog.get_by_role("alert")).to_contain_text("<u>many</u>")
    dialog.get_by_label("New limit").fill(" 5 ")
    dialog.get_by_label("New limit").press("Enter")
    expect(dialog).to_be_hidden()
    assert status(project, "counting").limit == "5 at once"


def test_any_key_can_be_typed(project, site, page):
    card, key = open_card(page, site, "bursting"), "[null, 12345678901234567891]"
    dialog = fill(page, card, "Override", key=key, limit="3/s", burst="9")
    confirm(dialog)
    press(dialog, "Override anyway")  # No job has had that key.
    expect(dialog).to_be_hidden()
    [override] = status(project, "bursting").overrides
    assert (override.key, override.limit) == ((None, "12345678901234567891"), "3/s, burst 9")


def test_purge_asks_first(project, site, page):
    results = [project.module.purges.delay() for _ in range(4)]
    project.wait_records(1, "purges")
    card = open_card(page, site, "purging")
    expect(stat(card, "held")).to_have_text("3")
    press(card, "Purge")
    expect(page.get_by_role("dialog")).to_contain_text("cannot be undone")
    page.keyboard.press("Enter")  # Close has the focus.
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert project.held("purging") == 3
    steer(page, card, "Purge")
    expect(page.locator(".toast")).to_have_text("Purged 3 jobs of purging.")
    assert [result.state for result in results[1:]] == ["REVOKED"] * 3


def test_odd_names_and_keys_stay_text_and_can_be_steered(project, site, page):
    for key in KEYS:
        for _ in range(3):
            project.module.odd.delay(key)
    project.wait_records(len(KEYS), "odd")
    project.wait_held(ODD_NAME, 2 * len(KEYS))
    page.set_viewport_size({"width": 1280, "height": 1200})
    open_card(page, site, ODD_NAME).get_by_role("link", name=ODD_NAME).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD_NAME)
    assert sorted(page.locator("#throttles-keys code").all_inner_texts()) == sorted(KEYS.values())

    for done, (key, shown) in enumerate(KEYS.items(), 1):
        row = key_row(page, shown)
        steer(page, row, "Pause")
        expect(row).to_contain_text("Paused")
        assert [(p.all_keys, p.key) for p in status(project, ODD_NAME).pauses] == [(False, key)]
        assert page.locator("#x, #y").count() == 0
        press(row, "Resume")
        expect(row).not_to_contain_text("Paused")
        steer(page, row, "Purge")
        expect(button(row, "Purge")).to_be_hidden()
        assert not project.throttler.jobs(ODD_NAME, key=key)
        assert project.held(ODD_NAME) == 2 * (len(KEYS) - done)


def test_from_a_key_to_its_jobs_to_why_they_wait(project, site, page):
    project.module.waits.delay("other")
    project.module.waits.delay("other")
    ids = [project.module.waits.delay("<b id=x>", secret="hunter2").id for _ in range(3)]
    project.wait_records(2, "waits")
    project.wait_held("waiting", 3)
    wait_for(lambda: site.get(f"/api/task/info/{ids[2]}").status == 200, "Flower to see the job")
    page.goto(f"{site.url}/throttles/rule?name=waiting")
    jobs = page.locator("#throttles-jobs tbody tr")
    expect(jobs).to_have_count(3)
    page.locator("#throttles-keys").get_by_role("link", name="<b id=x>").click()
    expect(jobs).to_have_count(2)
    expect(jobs.last).to_contain_text("('<b id=x>',) {'secret': '***'}")
    assert "hunter2" not in page.content() + site.get("/api/throttles/jobs", target="waits").text

    jobs.get_by_role("link", name=ids[2]).click()
    expect(page.locator("#task-page .badge")).to_have_text("RECEIVED")

    def look_up(text):
        page.get_by_label("Task id").fill(text)
        press(page, "Explain")
        return page.locator("#throttles-live")

    page.get_by_role("link", name="Throttles").click()
    expect(look_up(f" '{ids[2]}' ")).to_contain_text("Waiting for its turn")
    expect(page.locator(".throttles-key")).to_have_text('"<b id=x>"')
    expect(stat(page, "place")).to_have_text("2")
    expect(stat(page, "starts")).to_contain_text(re.compile(r"In about (1 h 5\d min|2 h)"))
    expect(look_up(ids[0])).to_contain_text("Flower last saw it as SUCCESS")
    expect(look_up("<b id=x>")).to_contain_text("Flower has not seen it")
    assert page.locator("#x").count() == 0


def test_it_fits_a_phone_follows_the_theme_and_needs_no_other_host(project, site, open_page):
    page = open_page(viewport={"width": 360, "height": 700})
    responses, complaints = [], []
    page.on("response", lambda response: responses.append(response))
    page.on("console", lambda message: complaints.append(message.text))
    project.module.bursts.apply_async(["x" * 190], countdown=3600)
    project.throttler.pause("bursting", key="x" * 190)
    project.wait_held("bursting", 1)
    surfaces = set()
    for path, scheme in [("", "light"), ("/rule?name=bursting&window=900", "dark")]:
        page.emulate_media(color_scheme=scheme)
        page.goto(f"{site.url}/throttles{path}")
        expect(page.locator("#throttles-pulse")).to_have_text("Live")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
        card = page.locator(".throttles-rule").first
        surfaces.add(card.evaluate("card => getComputedStyle(card).backgroundColor"))
    assert len(surfaces) == 2
    assert all(each.url.startswith((site.url, "data:")) for each in responses)
    assert not complaints  # A request that failed, or that the page's policy blocked, is one.

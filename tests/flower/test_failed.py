"""The page of failed jobs, the ways to it, and their JSON and metrics."""

import pytest
from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import (
    button,
    confirm,
    fill,
    last_toast,
    open_card,
    press,
    stat,
    steer,
    wait_refreshed,
)
from tests.flower.sites import Site

API = "/api/throttles"


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define(
        """
        from celery.exceptions import Reject

        @task(acks_late=True)
        @throttled(LeakyBucket("100/s", key="host", name="webhooks"))
        def deliver(host):
            if not os.path.exists(f"{host}.mended"):
                raise Reject("<b>gone</b>", requeue=False)
            record(host)
        """,
        throttle_failed_max=55,
    )
    return shared_project


@pytest.fixture(scope="module")
def site(project):
    made = Site(project)
    made.wait_hearing(project.app)
    project.worker("-E", pool="threads")
    return made


@pytest.fixture
def fail(project, site):
    def send(*hosts):
        def total():
            return project.throttler.status("webhooks")[0].totals["failed"]

        before, sent = total(), [project.module.deliver.delay(host) for host in hosts]
        wait_for(lambda: total() == before + len(hosts), "the jobs to fail")
        return sent

    yield send
    project.throttler.forget()


def rows(page):
    return page.locator("#throttles-failed tbody tr", has=page.get_by_text("rejected", exact=True))


def test_from_a_card_to_one_job_and_then_to_all_that_match(project, site, fail, page):
    fail("a", "a", "a", "b", "c")
    open_card(page, site, "webhooks").get_by_role("link", name="5 failed jobs").click()
    expect(rows(page)).to_have_count(5)
    expect(rows(page).first).to_contain_text("<b>gone</b>")

    wait_refreshed(page)
    project.touch("b.mended")
    press(rows(page).filter(has_text="('b',)"), "Replay")
    expect(last_toast(page)).to_have_text("1 job was replayed.")
    project.wait_records(1, "b")
    steer(page, rows(page).filter(has_text="('c',)"), "Forget")
    expect(stat(page, "count")).to_have_text("3")

    fail("d")
    page.get_by_label("Since").fill("soon")
    expect(page.locator("#throttles-failed")).to_contain_text("Since must be a length of time")
    page.get_by_label("Since").fill("1h")
    page.get_by_label("Key", exact=True).fill("a")
    expect(rows(page)).to_have_count(3)
    project.touch("a.mended")
    dialog = fill(page, page, "Replay all that match")
    expect(dialog).to_contain_text("3 jobs will be replayed.")
    confirm(dialog)
    project.wait_records(3, "a")
    assert [job.keys for job in project.throttler.failed()] == [{"webhooks": "d"}]


def test_from_the_tasks_own_page(project, site, fail, page):
    job, _ = fail("e", "e")
    wait_for(lambda: site.get(f"/api/task/info/{job.id}").status == 200)
    page.goto(f"{site.url}/task/{job.id}")
    page.get_by_role("link", name="Show in failed jobs").click()
    expect(rows(page)).to_have_count(1)
    wait_refreshed(page)
    steer(page, page, "Forget all that match")
    assert job.id not in [each.task_id for each in project.throttler.failed()]
    assert len(project.throttler.failed()) == 1


def test_pages_json_and_metrics(project, site, fail, page):
    fail(*["f"] * 56, "g")
    assert site.metric("throttle_failed_jobs", rule="webhooks") == 55
    assert site.metric("throttle_dropped_failed_jobs_total", task="deliver") == 2
    page.goto(f"{site.url}/throttles/failed")
    page.get_by_role("link", name="Older jobs").click()
    expect(rows(page)).to_have_count(5)
    wait_refreshed(page)
    page.get_by_label("Key", exact=True).fill("g")  # It begins at the newest again.
    expect(rows(page)).to_have_count(1)

    [job] = site.get(f"{API}/failed", target="webhooks", key="g").json()["jobs"]
    assert (job["reason"], job["keys"]) == ("rejected", {"webhooks": "g"})
    assert site.get(f"{API}/failed", since="soon").status == 400
    for bad in {"keys": "g"}, {"task_ids": None}, {"target": None}, {"reason": 5}:
        assert site.post(f"{API}/forget", **bad).status == 400
    assert site.post(f"{API}/forget", key="f").json() == {"forgotten": 54}
    project.touch("g.mended")
    assert site.post(f"{API}/replay", task_ids=[job["task_id"]]).json() == {"replayed": 1}


def test_a_read_only_flower_only_shows(project, fail, page):
    fail("h")
    site = Site(project, "--read_only")
    page.goto(f"{site.url}/throttles/failed")
    expect(rows(page)).to_have_count(1)
    expect(button(page, "Replay")).to_have_count(0)
    assert site.post(f"{API}/forget").status == 403
    assert site.request("POST", "/throttles/failed/control?control=forget", "").status == 403

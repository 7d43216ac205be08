"""Cancelling one held job, with every worker off."""

import pytest
from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import button, confirm, fill, last_toast, open_rule, press, stat, steer
from tests.flower.sites import Site, basic

LOGIN = basic("secret")


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        @task
        @throttled(LeakyBucket("1/s", name="mail"))
        def send(): ...
    """)
    shared_project.throttler.pause("mail")
    return shared_project


@pytest.fixture(scope="module")
def site(project):
    return Site(project, "--basic_auth=ann:secret")


@pytest.fixture(scope="module")
def jobs(project, site):
    """Held jobs whose events Flower saw, and last one whose events it did not."""
    unseen = project.module.send.delay()
    worker = project.worker(pool="threads")
    project.wait_held("mail", 1)
    worker.stop()
    site.wait_hearing(project.app, LOGIN)
    worker = project.worker("-E", pool="threads")
    seen = [project.module.send.delay() for _ in range(5)]
    project.wait_held("mail", 6)
    wait_for(lambda: site.get(f"/api/task/info/{seen[-1].id}", LOGIN).status == 200)
    worker.stop()
    project.throttler.resume("mail")
    return [*seen, unseen]


@pytest.fixture
def page(open_page):
    return open_page(http_credentials={"username": "ann", "password": "secret"})


def assert_cancelled(project, job):
    assert project.throttler.explain(job.id) is None
    assert job.state == "REVOKED"


def test_from_the_list_of_jobs(project, site, jobs, page):
    card = open_rule(page, site, "mail")
    expect(stat(card, "outlook")).to_contain_text("No live worker")
    expect(stat(card, "drain")).not_to_contain_text("s")
    row = page.locator("#throttles-jobs tr", has_text=jobs[0].id)
    steer(page, row, "Cancel")
    expect(last_toast(page)).to_contain_text(f"Cancelled the job {jobs[0].id}")
    expect(button(row, "Cancel")).to_be_hidden()
    assert_cancelled(project, jobs[0])
    change = project.throttler.changes()[0]
    assert (change.by, change.action) == ("ann", "cancel")


def test_from_its_task_page(project, site, jobs, page):
    page.goto(f"{site.url}/task/{jobs[1].id}")
    held = page.get_by_role("region", name="Held")
    expect(held).to_contain_text("This job is held")
    assert held.get_by_role("link", name="Why?").get_attribute("href").endswith(jobs[1].id)
    assert button(page, "Revoke").count() == 0
    steer(page, held, "Cancel")
    expect(page.locator("#task-page .badge")).to_have_text("REVOKED")
    assert_cancelled(project, jobs[1])


def test_one_that_flower_never_saw(project, site, jobs, page):
    page.goto(f"{site.url}/task/{jobs[-1].id}")
    steer(page, page.get_by_role("region", name="Explanation"), "Cancel")
    expect(page.get_by_role("heading", level=1)).to_have_text("This job is not held")
    expect(stat(page, "state")).to_have_text("REVOKED")
    assert_cancelled(project, jobs[-1])


def test_a_job_that_has_left_is_not_called_cancelled(project, site, jobs, page):
    page.goto(f"{site.url}/throttles/explain?task_id={jobs[2].id}")
    dialog = fill(page, page, "Cancel")
    expect(dialog).to_contain_text("It is a job of send")
    answer = site.post("/api/throttles/cancel", LOGIN, task_id=jobs[2].id)
    assert answer.json() == {"cancelled": True}
    confirm(dialog)
    expect(last_toast(page)).to_contain_text("was not cancelled")


def test_flowers_own_revoke_needs_no_worker(project, site, jobs):
    assert site.post(f"/api/task/revoke/{jobs[3].id}").status == 401
    assert project.throttler.explain(jobs[3].id)
    assert site.post(f"/api/task/revoke/{jobs[3].id}", LOGIN).status == 200
    assert_cancelled(project, jobs[3])
    assert jobs[3].id in site.get("/api/tasks", LOGIN, search="state:REVOKED").json()


def test_revoke_works_after_a_login_at_a_rules_link(project, site, page):
    with project.app.events.default_dispatcher(hostname="w") as events:
        events.send("task-received", uuid="plain", name="plain")
    wait_for(lambda: site.get("/api/task/info/plain", LOGIN).status == 200)
    open_rule(page, site, "mail")
    page.goto(f"{site.url}/task/plain")
    press(page, "Revoke")
    expect(last_toast(page)).to_have_text("Revoked 'plain'")
    assert "WWW-Authenticate" in site.post("/api/worker/shutdown/w").headers

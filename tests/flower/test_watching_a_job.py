"""A job's page follows it through an outage of the store, and to its end."""

from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.browsing import button, stat
from tests.flower.sites import Site
from tests.support.project import Project

SOURCE = """
    @task
    @throttled(LeakyBucket("100/s", name="mail"))
    def send():
        wait_for_file("gate")
        return "<b>sent"

    @task(ignore_result=True)
    @throttled(LeakyBucket("100/s", name="quiet"))
    def hush(): ...
"""


def test_through_an_outage_and_to_its_result(tmp_path, own_redis, open_page):
    project = Project(tmp_path, own_redis.url)  # It is the broker too.
    try:
        module = project.define(SOURCE)
        project.throttler.pause("mail")
        site = Site(project)
        site.wait_hearing(project.app)
        task_id = project.throttler.enqueue(module.send.s()).id
        with project.app.events.default_dispatcher(hostname="w") as events:
            events.send("task-received", uuid=task_id, name="send")
        wait_for(lambda: site.get(f"/api/task/info/{task_id}").status == 200)
        page = open_page()
        page.goto(f"{site.url}/task/{task_id}")

        project.throttler._connection.store.client.save()
        own_redis.kill()
        expect(page.get_by_role("alert")).to_contain_text("The store is not answering")
        expect(page.get_by_role("region", name="Held")).to_be_visible()
        assert button(page, "Revoke").count() == 0
        refused = site.post("/api/task/revoke/other")
        assert (refused.status, "may still run" in refused.text) == (503, True)
        own_redis.start()
        expect(page.get_by_role("alert")).to_be_hidden()

        site.wait_hearing(project.app)
        project.worker("-E", concurrency=1)
        project.throttler.resume("mail")
        expect(page.locator("#task-page .badge")).to_have_text("STARTED")
        project.touch("gate")
        expect(page.locator("#task-page .badge")).to_have_text("SUCCESS")
        expect(page.locator("#task-page")).to_contain_text("'<b>sent'")
    finally:
        project.close()


def test_jobs_that_flower_never_saw(project, page):
    module = project.define(SOURCE)
    sent, hushed = project.throttler.enqueue_many([module.send.s(), module.hush.s()])
    site = Site(project)
    page.goto(f"{site.url}/task/{hushed}")
    project.throttler.cancel(hushed)
    expect(stat(page, "state")).to_have_text("REVOKED")

    page.goto(f"{site.url}/task/{sent}")
    expect(page.get_by_role("region", name="Explanation")).to_be_visible()
    project.touch("gate")
    project.worker(pool="threads")
    expect(stat(page, "state")).to_have_text("SUCCESS")
    expect(stat(page, "result")).to_have_text("'<b>sent'")
    assert site.get("/task/unknown").status == 404

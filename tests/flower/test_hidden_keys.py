"""Hidden keys, followed quotas, and another site's use of Flower's own revoke route."""

import json
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.flower.sites import Site
from tests.flower.test_access import FOREIGN

SECRET = "sk-live-4242"


@pytest.fixture(scope="module")
def project(shared_project):
    shared_project.define("""
        whole = LeakyBucket("100/s", name="whole")
        each = LeakyBucket("100/s", key="user", name="each")

        @task
        @throttled(LeakyBucket("1/h", key="token", name="api"), Concurrency(2, name="slots"))
        def sync(token): ...

        @task
        @throttled(each)
        def fetch(user): ...
    """)
    return shared_project


@pytest.fixture(scope="module")
def site(project):
    return Site(project)


@pytest.fixture
def job(project):
    signature = project.module.sync.s(SECRET).set(argsrepr="(hidden)")
    [task_id] = project.throttler.enqueue_many([signature])
    yield task_id
    project.throttler.purge("sync")


def test_no_route_or_log_has_the_key(project, site, job):
    [listed] = project.throttler.keys("api")
    assert site.post("/api/throttles/pause", target="sync", key=SECRET).status == 200
    answer = site.post(f"/throttles/control?control=pause&target=api&scope=key&key={SECRET}")
    assert listed.key in answer.text
    paths = [
        "/throttles",
        "/throttles/rule?name=api",
        "/throttles/rule?name=slots",
        f"/throttles/rule?name=api&key={SECRET}",
        f"/throttles/rule?name=api&match={SECRET}",
        f"/throttles/rule?name=api&key_json={quote(json.dumps(listed.key))}",
        f"/throttles/explain?task_id={job}",
        f"/throttles/dialog?control=purge&target=api&scope=key&key={SECRET}",
        "/api/throttles",
        f"/api/throttles/explain?task_id={job}",
        *(f"/api/throttles/{name}?target=api" for name in ("jobs", "keys", "changes")),
    ]
    for path in paths:
        answer = site.get(path)
        assert (answer.status, SECRET in answer.text, listed.key in answer.text) == (
            200,
            False,
            True,
        ), path
    assert SECRET not in site.get("/metrics").text + site.process.output


def test_a_key_that_is_typed_is_found_and_leaves_the_address(project, site, job, page):
    [listed] = project.throttler.keys("api")
    page.goto(f"{site.url}/throttles/rule?name=api")
    page.get_by_label("Find a key").fill(SECRET)
    page.wait_for_url(lambda url: quote(listed.key) in url)
    expect(page.locator("#throttles-keys")).to_contain_text(listed.key)
    assert SECRET not in page.url + page.content()


def test_another_site_cannot_revoke_a_held_job(project, site, job):
    route = f"/api/task/revoke/{job}"
    assert {site.post(route, headers).status for headers in FOREIGN} == {403}
    assert project.throttler.explain(job)
    assert site.post(route, {"Sec-Fetch-Site": "same-origin"}).status == 200
    assert not project.throttler.explain(job)


def test_a_followed_quota_that_binds_is_shown(project, site):
    for rule in (project.module.whole, project.module.each):
        with project.throttler.acquire(rule, arguments={"user": "ann"}):
            rule.follow({"RateLimit": '"day";r=3;t=40000'})
    for query in ("name=whole", "name=each&key=ann"):
        assert "day&quot; has 3 left" in site.get(f"/throttles/rule?{query}").text

"""The JSON and the metrics, with every worker off and a Flower that saw no event."""

import json
from dataclasses import fields

import pytest
from playwright.sync_api import expect

from harness.processes import wait_for
from tests.flower.sites import Site
from throttle.store.admin.snapshots import RuleStatus

API = "/api/throttles"
NAME = 'a/"b"\\c'


@pytest.fixture(scope="module")
def project(shared_project):
    """Each key has had one start. Then 2 + 1 + 1 jobs are held, and 3 are in the broker."""
    module = shared_project.define(f"""
        @task
        @throttled(LeakyBucket("1/day", name={NAME!r}, key="who"), Concurrency(9, name="slots"))
        def send(who): ...
    """)
    worker = shared_project.worker(pool="threads")
    for who in [*["private"] * 3, None, None, ("eu", 7), ("eu", 7)]:
        module.send.delay(who)
    shared_project.wait_held(NAME, 4)
    wait_for(lambda: shared_project.throttler.status(NAME)[0].totals["succeeded"] == 3)
    worker.stop()
    for priority in (0, 0, 9):
        module.send.apply_async(["late"], priority=priority)
    return shared_project


@pytest.fixture(scope="module")
def site(project):
    site = Site(project)
    wait_for(lambda: site.get(API).json()["queues"][0]["broker_depth"], "the broker to answer")
    return site


def test_status_has_the_snapshots_and_the_brokers_depth(site):
    found = site.get(API).json()
    assert [(rule["name"], rule["held"]) for rule in found["rules"]] == [(NAME, 4), ("slots", 4)]
    assert list(found["rules"][0]) == [field.name for field in fields(RuleStatus)]
    [queue] = found["queues"]
    assert (queue["name"], queue["held"], queue["broker_depth"]) == ("celery", 4, 3)
    assert [rule["name"] for rule in site.get(API, target=NAME).json()["rules"]] == [NAME]


def test_the_page_has_the_brokers_depth_beside_held_jobs(site, page):
    page.goto(f"{site.url}/throttles")
    expect(page.locator("#throttles-queues td")).to_have_text(
        ["celery No live worker", "3", "4", "0"]
    )
    expect(page.locator("#throttles-held")).to_have_text("4")  # Two rules hold the same jobs.


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ({"key": "private"}, ["private"] * 2),
        ({"key": "private", "limit": 1}, ["private"]),
        ({"key_json": "null"}, [None]),
        ({"key_json": '["eu", 7]'}, [["eu", "7"]]),
        ({"key": "null"}, []),
    ],
)
def test_jobs_of_a_key(site, query, keys):
    jobs = site.get(f"{API}/jobs", target=NAME, **query).json()["jobs"]
    assert [job["keys"][NAME] for job in jobs] == keys


def test_a_job_that_flower_never_saw_is_still_explained(project, site):
    task_id = project.throttler.jobs(NAME, key="private")[1].task_id
    found = site.get(f"{API}/explain", task_id=task_id).json()
    assert (found["rule"], found["key"], found["place"]) == (NAME, "private", 2)
    assert "Waiting for its turn" in site.get(f"/task/{task_id}").text
    assert site.get("/task/unknown").status == 404


def test_controls_take_the_methods_parameters(project, site):
    def send(control, **fields):
        response = site.post(f"{API}/{control}", target=NAME, **fields)
        assert response.status == 200, response.text
        return project.throttler.status(NAME)[0]

    [pause] = send("pause", key=None, duration=600).pauses
    assert (pause.all_keys, pause.key) == (False, None)
    assert 0 < pause.remaining <= 600
    assert not send("resume", key=None).pauses
    [override] = send("override", limit="2/day", key=["eu", 7]).overrides
    assert (override.key, override.limit) == (("eu", "7"), "2/day")
    assert not send("clear-override", key=["eu", 7]).overrides
    assert site.post(f"{API}/purge", target=NAME, key="nobody").json() == {"purged": 0}


def test_keys_can_be_kept_a_rule_switched_off_and_each_change_is_listed(project, site):
    def send(control, **fields):
        return site.post(f"{API}/{control}", target=NAME, **fields).json()

    send("pause", key="private")
    assert [send("resume"), send("resume", keys=True)] == [{"keys": 0}, {"keys": 1}]
    send("enforce", on=False)
    assert site.metric("throttle_enforced", rule=NAME) == 0
    send("enforce")
    send("reset", key="nobody")
    changes = site.get(f"{API}/changes", target=NAME, limit=3).json()["changes"]
    assert [each["action"] for each in changes] == ["reset", "enforce", "enforce"]


def test_keys_come_in_pages(site):
    listed, after = [], {}
    while page := site.get(f"{API}/keys", target=NAME, limit=1, **after).json()["keys"]:
        listed.append(json.dumps(page[0]["key"]))
        after = {"after_json": listed[-1]}
    assert sorted(listed) == ['"private"', '["eu", "7"]', "null"]
    [found] = site.get(f"{API}/keys", target=NAME, match="pri").json()["keys"]
    assert (found["key"], found["held"]) == ("private", 2)


def test_a_forecast_with_no_worker_has_no_end(site):
    found = site.get(f"{API}/forecast", target=NAME, key="private", add=5, limit="9/s").json()
    assert (found["jobs"], found["ends_in"], found["reason"]) == (7, None, "no worker")
    assert site.metric("throttle_stalled", rule=NAME) == 1
    assert site.metric("throttle_drain_seconds", rule=NAME) is None


@pytest.mark.parametrize(
    ("path", "body", "status", "says"),
    [
        ("/purge", "target=slots", 400, "as JSON"),
        ("/purge", '["slots"]', 400, "as JSON"),
        ("/purge?key=7", '{"target": "send"}', 400, "in the body"),
        ("/purge", '{"target": "send", "keys": 7}', 400, "no field 'keys'"),
        ("/purge", '{"target": "send", "key": {}}', 400, "is not a key"),
        ("/purge", '{"target": "slots", "key": 7}', 400, "has no key"),
        ("/purge", "{}", 400, "needs the field 'target'"),
        ("/pause", '{"target": "slot"}', 404, "Did you mean 'slots'?"),
        ("/pause", '{"target": "slots", "duration": "100%s"}', 400, "100%s"),
        ("/pause", '{"target": "slots", "duration": [1]}', 400, "duration"),
        ("/override", '{"target": "slots"}', 400, "needs the field 'limit'"),
        ("/override", '{"target": "slots", "limit": -1}', 400, "-1"),
        ("/resume", '{"target": "slots", "keys": "false"}', 400, "true or false"),
        ("/cancel", "{}", 400, "needs the field 'task_id'"),
        ("/forecast?target=slots&add=some", None, 400, "some"),
        ("/keys?target=send&after_json=[", None, 400, "after_json must be JSON"),
        ("?target=nothing", None, 404, "nothing"),
        ("/jobs", None, 400, "target"),
        ("/jobs?target=send&limit=lots", None, 400, "lots"),
        ("/jobs?target=send&key_json=None", None, 400, "must be JSON"),
        ("/explain?task_id=7", None, 404, "is held"),
    ],
)
def test_a_bad_request_names_its_cause(project, site, path, body, status, says):
    response = site.request("POST" if body else "GET", API + path, body)
    assert response.status == status
    assert says in response.text
    assert response.headers["Content-Type"].startswith("text/plain")
    assert project.held(NAME) == 4
    assert "Traceback" not in site.process.output


@pytest.mark.parametrize(
    ("name", "says"), [("slot", "Did you mean"), ("send", "is a task"), ("", "No such rule")]
)
def test_a_page_for_no_rule_says_so(site, name, says):
    response = site.get("/throttles/rule", name=name)
    assert response.status == 404
    assert says in response.text


def test_metrics(project, site):
    expected = {
        "throttle_held_jobs": 4,
        "throttle_running_jobs": 0,
        "throttle_paused": 0,
        "throttle_jobs_arrived_total": 7,
        "throttle_jobs_succeeded_total": 3,
        "throttle_jobs_failed_total": 0,
        "throttle_wait_seconds_count": 3,
    }
    assert {name: site.metric(name, rule=NAME) for name in expected} == expected
    assert site.metric("throttle_wait_seconds_bucket", rule=NAME, le="600.0") == 3
    assert site.metric("throttle_oldest_wait_seconds", rule=NAME) > 0
    assert site.metric("throttle_limit_per_second", rule="slots") is None
    assert site.metric("throttle_queue_held_jobs", queue="celery") == 4
    assert site.metric("throttle_queue_workers", queue="celery") == 0
    project.throttler.pause("slots")
    assert site.metric("throttle_paused", rule="slots") == 1
    project.throttler.resume("slots")

    ours = [sample for sample in site.samples() if sample.name.startswith("throttle_")]
    assert {label for sample in ours for label in sample.labels} == {
        "rule",
        "queue",
        "task",
        "le",
        "source",
    }
    assert "private" not in site.get("/metrics").text

"""Messages that pile up in the broker for a queue whose only worker has stopped."""

import json

import pytest
from playwright.sync_api import expect

from harness.rabbitmq import RabbitMQ
from tests.flower.browsing import open_rule, stat
from tests.flower.sites import Site


@pytest.fixture(params=["redis", "rabbitmq"])
def broker(request, tmp_path, shared_redis):
    if request.param == "redis":
        yield {}
        return
    (tmp_path / "rabbitmq").mkdir()
    with RabbitMQ(tmp_path / "rabbitmq") as node:
        yield {"broker_url": node.url, "throttle_url": shared_redis.url}


def test_the_queue_stays_and_its_rules_come_first(broker, project, page):
    module = project.define(
        """
        @task
        @throttled(LeakyBucket("5/s", name="a-quiet"))
        def quiet(): ...

        @task
        @throttled(LeakyBucket("5/s", name="z-mail"))
        def mail(): ...

        @task
        @throttled(LeakyBucket("5/s", name="b-never-used"))
        def fax(): ...
        """,
        task_routes={"mail": {"queue": "mail"}, "fax": {"queue": "fax"}},
        **broker,
    )
    routed = project.worker("-Q", "mail,chosen,emptied", pool="threads", wait=False)
    project.worker("-Q", "celery", pool="threads")
    project.wait_ready(routed)
    routed.stop()
    for _ in range(200):
        module.mail.delay()
    module.quiet.apply_async(queue="chosen")  # No route tells of this queue.
    site = Site(project)
    page.goto(f"{site.url}/throttles")
    expect(page.locator("#throttles-queues tbody tr")).to_have_text(
        ["celery 0 0 1", "chosen No live worker 1 0 0", "fax 0 0 0", "mail No live worker 200 0 0"],
        use_inner_text=True,
    )
    expect(page.get_by_role("heading", level=3)).to_have_text(["z-mail", "a-quiet", "b-never-used"])
    outlook = stat(open_rule(page, site, "z-mail"), "outlook")
    expect(outlook).to_have_text("No live worker Its queue mail has 200 messages in the broker.")

    [rule] = site.get("/api/throttles", target="z-mail").json()["rules"]
    assert rule["unattended"] == {"mail": 200}
    status = project.celery("throttle", "status")
    queues = project.celery("throttle", "queues", "--json")
    assert (status.popen.wait(60), queues.popen.wait(60)) == (0, 0)
    assert "Queue mail has 200 messages in the broker and no live worker." in status.output
    assert [each["broker_depth"] for each in json.loads(queues.output)] == [0, 1, 0, 200]

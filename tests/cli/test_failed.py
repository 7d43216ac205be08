"""`failed`, `replay` and `forget`."""

from harness.processes import wait_for

TASKS = """
    from celery.exceptions import Reject

    @task(acks_late=True)
    @throttled(LeakyBucket("100/s", key="host", name="webhooks"))
    def deliver(host):
        if not os.path.exists("mended"):
            raise Reject("\\x1b[2Jgone", requeue=False)
        record(host)
"""


def test_listing_replaying_and_forgetting(project, cli):
    module = project.define(TASKS, throttle_failed_max=4)
    project.worker(pool="solo")
    sent = [module.deliver.delay(host) for host in ("old", "a", "a", "b", "c")]
    wait_for(lambda: project.throttler.status("webhooks")[0].totals["failed"] == 5)

    listed = cli.json("failed")
    assert {job["task_id"] for job in listed} == {each.id for each in sent[1:]}
    shown = cli("failed", "webhooks", "--key", "b", "--since", "1h", "--reason", "rejected")
    assert (sent[3].id in shown, sent[4].id in shown) == (True, False)
    assert "gone" in shown
    assert "\x1b[2J" not in shown
    assert f"--after {listed[0]['failed_at']}" in cli("failed", "--limit", "1")
    assert cli.json("failed", "--after", listed[0]["failed_at"]) == listed[1:]
    assert "4 failed jobs" in cli("status")
    assert "1 failed job of deliver had to be dropped" in cli("check")
    assert "reason='gone' is" in cli.error("replay", "--reason", "lost, gone")
    assert "failed jobs, such as b," in cli("replay", "webhooks", "--key", "https://b/in")
    explained = cli.error("explain", sent[3].id)
    assert "given up as rejected" in explained
    assert f"replay --task-id {sent[3].id}" in explained
    assert "Did you mean" in cli.error("forget", "webhook", "-f")

    project.touch("mended")
    assert cli("replay", "webhooks", "--key", "a") == "Replayed 2 jobs.\n"
    project.wait_records(2, "a")
    assert cli("replay", "--task-id", sent[3].id) == "Replayed 1 job.\n"
    assert "Nothing was forgotten" in cli("forget", input="n\n", code=1)
    assert "Forgot 1 job." in cli("forget", input="y\n")
    assert cli("failed") == "No such failed jobs are kept.\n"

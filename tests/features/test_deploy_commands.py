"""What `check`, `purge` and `requeue` make of code that has moved on from the store."""

import pytest

from harness.processes import wait_for
from tests.cli.conftest import Terminal
from tests.cli.test_check import problems
from throttle.cli import server_checks
from throttle.client.operator import Operator

QUOTA = """
    @task
    @throttled({rule})
    def send(user="a"):
        pass
"""
OTHER = """
    @task
    @throttled("5/s")
    def other():
        pass
"""


@pytest.fixture
def cli(project):
    return Terminal(project)


def deploy_findings(cli):
    found = [each for each in cli.json("check") if each["name"] == "deploy"]
    return [(each["level"], each["message"]) for each in found]


def test_what_a_deploy_would_change(project, cli):
    named = OTHER.replace('"5/s"', 'SlidingLog("9/h", key=lambda: 1, name="log")')
    project.define(QUOTA.format(rule='FixedWindow("2/month")') + named)
    project.worker(pool="threads")
    for task in (project.module.send, project.module.other) * 2:
        task.delay().get(30)
    assert deploy_findings(cli) == [("ok", "A deploy of this code would change no limit.")]
    cli("override", "log", "20/h")

    project.define(QUOTA.format(rule='SlidingWindow("2/month")') + named.replace("9/h", "8/h"))
    said = "\n".join(f"{level} {message}" for level, message in deploy_findings(cli))
    assert "ok A deploy would change log from 9/h to 8/h." in said
    assert "warning That would end the override to 20/h of log." in said
    assert "start fresh" not in said


def test_only_another_rate_would_end_an_override(project, cli):
    project.define(QUOTA.format(rule='"10/s"'))
    project.worker(pool="threads")
    project.module.send.delay().get(30)
    project.throttler.override(project.module.send, "1/s")
    for rule, levels in ('"600/min"', {"ok"}), ('"300/min"', {"ok", "warning"}):
        project.define(QUOTA.format(rule=rule))
        assert {level for level, _ in deploy_findings(cli)} == levels


def test_what_a_replaced_rule_would_leave_behind(project, cli):
    project.define(QUOTA.format(rule='FixedWindow("2/month", key="user", name="old")'))
    project.worker(pool="threads")
    project.module.send.delay().get(30)
    cli("override", "old", "9/month", "--key", "a")
    cli("pause", "old", "--for", "1h")
    project.define(QUOTA.format(rule='FixedWindow("2/month", key="user", name="new")'))
    assert deploy_findings(cli) == [
        ("ok", "A deploy would add the rule new, at 2/month."),
        ("ok", "A deploy would replace old with new."),
    ]
    assert [each["name"] for each in cli.json("status")] == ["old"]  # It deployed nothing.

    def refused(source):
        project.define(source)
        return [each["message"] for each in cli.json("check", code=1) if each["name"] == "deploy"]

    project.throttler.pause("old", key="b")
    project.throttler.pause("old", key="c")
    project.module.send.delay("b")
    project.wait_held("old", 1)
    rule = 'FixedWindow("2/month", key=lambda user: user.lower(), name="old")'
    assert refused(QUOTA.format(rule=rule)) == [
        "The quota of old would start fresh, and forget what 1 key had spent of 2/month.",
        "That would end the pause of 1 key of old. A pause passes only to the new keys of the jobs "
        "that it holds.",
    ]
    assert refused(QUOTA.replace("@throttled({rule})", "")) == [
        "A deploy would remove the rule old.",
        "That would end 1 key override of old.",
        "That would end the pause of old.",
        "That would end the pause of 2 keys of old.",
    ]


def hold_then_deploy(project, source, *options):
    project.define(QUOTA.format(rule='"1/h"') + OTHER)
    old = project.worker(pool="threads")
    project.throttler.pause("send")
    results = [project.module.send.delay("a private argument") for _ in range(60)]
    project.wait_held("send", 60)
    old.stop()
    project.throttler.resume("send")
    project.define(source)
    project.worker(*options, pool="threads")
    wait_for(lambda: any(queue.workers for queue in project.throttler.queues()), "a live worker")
    return results


def test_a_removed_task(project, cli):
    results = hold_then_deploy(project, OTHER)
    assert "none of its live workers has that task" in " ".join(cli("check", code=1).split())
    assert "No live worker on its queue has this task" in cli("status")
    assert "Purged 60 jobs" in cli("purge", "send", "--force")
    assert {result.state for result in results} == {"REVOKED"}
    store = project.throttler._connection.store
    keys = [
        key.decode().removeprefix(store.prefix) for key in store.client.keys(f"{store.prefix}*")
    ]
    assert not [key for key in keys if key.startswith(("jobs", "discarded", "leases", "line"))]
    assert ("workers", "fault") not in problems(cli)


def test_a_task_that_moved_to_another_queue(project, cli):
    moved = QUOTA.format(rule='"1000/s"').replace("@task", '@task(queue="new")')
    results = hold_then_deploy(project, moved, "-Q", "new")
    [fix] = [each["fix"] for each in cli.json("check", code=1) if each["level"] == "fault"]
    assert fix == "Run `requeue send --queue new`."
    [warning] = Operator(project.app).requeue_warnings("send")
    assert "now sends the task to queue new" in warning
    assert cli("requeue", "send", "--queue", "new") == "Handed 60 jobs to queue new.\n"
    assert [result.get(30) for result in results] == [None] * 60


def test_requeue_says_when_nobody_reads_the_old_queue(project, cli):
    moved = QUOTA.format(rule='"1000/s"').replace("@task", '@task(queue="new")')
    hold_then_deploy(project, moved, "-Q", "new")
    assert "must be the name of a queue" in cli.error("requeue", "send", "--queue", " ")
    warning, done = cli("requeue", "send").splitlines()
    assert "where no live worker takes them" in warning
    assert done == "Handed 60 jobs back to the broker."


def lose_one_of_five_jobs(project, cli, place):
    project.define(QUOTA.format(rule='"1/h"'))
    worker = project.worker(pool="threads")
    project.throttler.pause("send", duration="1h")
    for _ in range(5):
        project.module.send.delay()
    project.wait_held("send", 5)
    assert "all agree" in cli("check", "--deep")
    worker.stop()
    store = project.throttler._connection.store
    key = f"{store.prefix}jobs"
    oldest_first = sorted(store.client.hkeys(key), key=lambda job_id: int(job_id, 16))
    store.client.hdel(key, oldest_first[place])


def test_a_deep_check_finds_damage_and_repairs_it(project, cli):
    lose_one_of_five_jobs(project, cli, place=2)
    assert "The store is damaged" in cli("check", "--deep", code=1)
    assert "1 job could not be saved" in cli("check", "--repair", code=1)
    assert "all agree" in cli("check", "--deep", code=1)
    assert project.throttler.status()[0].held == 4
    assert "the store: 1 job could not be saved" in cli("changes")


def test_a_check_that_reads_a_missing_job_sets_off_the_repair_itself(project, cli):
    lose_one_of_five_jobs(project, cli, place=0)
    assert "The store is damaged" in cli("check", "--deep", code=1)
    assert "all agree" in cli("check", "--deep", code=1)
    assert project.throttler.status()[0].held == 4
    assert "the store: 1 job could not be saved" in cli("changes")


@pytest.mark.parametrize(
    ("info", "level", "says"),
    [
        ({"os": "Linux"}, "warning", "Set appendonly"),
        ({"os": "Amazon ElastiCache"}, "warning", "this host has no appendonly"),
        ({"os": "Amazon ElastiCache", "connected_slaves": 1}, "ok", "has a replica"),
    ],
)
def test_advice_on_persistence_can_be_followed(info, level, says):
    found = server_checks.persistence(info)
    assert found.level == level
    assert says in f"{found.message} {found.fix}"

"""The command line and a new worker take over what a release's killed worker has left."""

import json

import pytest

from harness.processes import wait_for
from harness.release import COMMITS
from tests.upgrade.fleet import NEW

SOURCE = """
@task
@throttled(SlidingLog("2/h", name="quota"))
def plain(n):
    note("plain", n=n)

@task
@throttled(LeakyBucket("1/h", key="user", name="each"), fair_by="group")
def keyed(n, user, group):
    note("keyed", n=n)

@task
@throttled(Concurrency(1, name="one"))
def long(n):
    note("long", n=n)
    if n == 0:
        wait_for_file("never")

@task(acks_late=True)
@throttled(Concurrency(1, name="late"))
def late(n):
    note("late", n=n)
    wait_for_file("go")

@task
@throttled(TokenBucket("100/s", burst=100, name="refused"))
def refused(n):
    note("refused", n=n)
    if not os.path.exists("go"):
        raise RetryAfter("1h")
"""


@pytest.mark.parametrize("commit", COMMITS)
def test_a_killed_workers_backlog_permits_and_spent_quota(fleet, commit):
    proj = fleet.define(SOURCE, throttle_lease=4)
    worker = fleet.start(commit)
    for n in range(6):
        proj.plain.apply_async([n], priority=n % 2 * 3)
        proj.keyed.delay(n, n % 2, n % 3)
    proj.refused.delay(0)
    for label, started in {"plain": 2, "keyed": 2, "refused": 1}.items():
        fleet.wait_records(started, label)
    for task in (proj.long, proj.late):
        task.delay(0)
        fleet.wait_records(1, task.name)
        task.delay(1)
    expected = {"quota": 4, "each": 4, "one": 1, "late": 1, "refused": 1}

    def shown(code):
        return {rule["name"]: rule for rule in json.loads(fleet.operate(code, "status", "--json"))}

    def is_settled():
        rules = shown(commit)
        has_started = all(rules[name]["totals"]["started"] for name in ("one", "late"))
        return has_started and {name: rule["held"] for name, rule in rules.items()} == expected

    wait_for(is_settled, "the old worker to hold the jobs")
    for command, says in (("status", "celery throttle migrate"), ("migrate", "(1 worker)")):
        refused = fleet.command(NEW, "throttle", command)
        assert (refused.popen.wait(60), says in refused.output) == (1, True), refused.output
    worker.kill()
    wait_for(lambda: "yet" not in fleet.operate(NEW, "migrate", "--dry-run"), "its lease to end")
    first = ("migrate",) if commit == COMMITS[0] else ("pause", "quota", "--for", "1s")
    assert "Migrated the main store to format 2, with 11 held jobs." in fleet.operate(NEW, *first)
    assert "The store is up to date." in fleet.operate(NEW, "migrate")
    assert shown(NEW)["each"]["held"] == 4

    fleet.touch("go")
    fleet.start(NEW)
    fleet.wait_records(2, "long")
    fleet.wait_records(3, "late")
    assert [len(fleet.records(label)) for label in ("plain", "keyed", "refused")] == [2, 2, 1]

    fleet.operate(NEW, "override", "quota", "5/h")
    fleet.wait_records(5, "plain")
    assert fleet.held("quota") == 1
    fleet.operate(NEW, "override", "quota", "6/h")
    fleet.operate(NEW, "override", "each", "100/s")
    fleet.operate(NEW, "resume", "refused")
    for label, started in {"plain": 6, "keyed": 6, "refused": 2}.items():
        assert fleet.wait_records(started, label)[-1].code == NEW
    fleet.wait_idle()
    assert fleet.numbers("plain") == fleet.numbers("keyed") == list(range(6))
    assert (fleet.numbers("long"), fleet.numbers("late")) == ([0, 1], [0, 0, 1])
    fleet.assert_sound()

"""Rolling deploys, and uninstalling."""

from harness.processes import wait_for
from tests.faults.helpers import (
    hold,
    numbers,
    wait_acked,
    wait_idle,
    wait_numbers,
    wait_workers,
)
from throttle import Throttler

VERSION = """
@task
{decorator}
def send(n, user=None):
    record("send", n=n)
    return n
"""


def deploy(project, rules, **settings):
    """Write a version with these rules, or without the decorator. Return its module."""
    decorator = f"@throttled({rules})" if rules else ""
    return project.define(VERSION.format(decorator=decorator), **settings)


def start(project, live):
    """Start a worker of the version written last, and wait until `live` workers have joined."""
    worker = project.worker(pool="threads", concurrency=1)
    wait_workers(project, live)
    return worker


def in_force(project, name):
    return project.throttler.status(name)[0].limit


def wait_disagreement(project, name, limits):
    def sides():
        statuses = [status for status in project.throttler.status() if status.name == name]
        return {side.limit for status in statuses for side in status.disagreement}

    wait_for(lambda: sides() == limits, f"workers to disagree on {name}")


def wait_blocked(project, results, rule):
    def is_blocked(result):
        why = project.throttler.explain(result.id)
        return why and why.rule == rule

    wait_for(lambda: all(map(is_blocked, results)), f"jobs to wait for {rule}")


def test_a_higher_limit_waits_for_the_last_old_worker_and_a_rollback_holds_at_once(project):
    old, new = 'SlidingLog("2/h", name="quota")', 'SlidingLog("5/h", name="quota")'
    proj = deploy(project, old)
    first = start(project, 1)
    results = [proj.send.delay(n) for n in range(10)]
    project.wait_held("quota", 8)

    deploy(project, new)
    start(project, 2)
    wait_disagreement(project, "quota", {"2/h", "5/h"})
    assert (in_force(project, "quota"), project.held("quota")) == ("2/h", 8)

    deploy(project, old)
    restarted = start(project, 3)
    first.stop()
    assert (in_force(project, "quota"), project.held("quota")) == ("2/h", 8)

    restarted.stop()
    project.wait_held("quota", 5)  # The two earlier starts still count.
    assert in_force(project, "quota") == "5/h"

    start(project, 2)
    wait_disagreement(project, "quota", {"2/h", "5/h"})
    assert in_force(project, "quota") == "2/h"
    wait_blocked(project, results[5:], "quota")
    wait_numbers(project, 5)
    assert numbers(project) == list(range(5))


def test_held_jobs_follow_an_added_rule_a_removed_rule_and_a_removed_decorator(project):
    pace, quota = 'LeakyBucket("100/s", name="pace")', 'SlidingLog("3/h", name="quota")'
    proj = deploy(project, pace)
    workers = [start(project, 1)]
    results = hold(project, proj.send, 70)

    deploy(project, f"{pace}, {quota}")
    workers.append(start(project, 2))
    project.wait_held("quota", 70)
    project.throttler.resume("send")
    results.append(proj.send.delay(70))
    project.wait_held("quota", 68)
    wait_numbers(project, 3)
    assert numbers(project) == [0, 1, 2]  # Though the old worker knows no quota.

    deploy(project, 'SlidingLog("7/h", name="other")')
    newest = start(project, 3)
    wait_disagreement(project, "other", {"3/h", "7/h"})
    project.wait_held("other", 68)
    for worker in workers:
        worker.stop()
    wait_numbers(project, 7)
    project.wait_held("other", 64)  # The quota's three starts count under its new name.
    assert numbers(project) == list(range(7))

    newest.stop()
    deploy(project, None)
    project.worker(pool="threads", concurrency=1)
    wait_numbers(project, 71)
    wait_idle(project)
    assert numbers(project) == list(range(71))


def test_held_jobs_follow_a_changed_key_and_back(project):
    proj = deploy(project, 'SlidingLog("1/h", name="each", key="user")')
    start(project, 1)
    project.throttler.pause("send")
    results = [proj.send.delay(n, "same") for n in range(9)]
    project.wait_held("each", 9)

    deploy(project, 'SlidingLog("1/h", name="each", key=lambda n: n % 3)')
    newer = start(project, 2)
    project.throttler.resume("send")
    wait_numbers(project, 3)
    wait_blocked(project, results[3:], "each")
    assert numbers(project) == [0, 1, 2]

    newer.stop()
    wait_numbers(project, 4)  # The key "same" has not been used yet.
    wait_blocked(project, results[4:], "each")
    assert numbers(project) == [0, 1, 2, 3]


def test_a_job_that_the_new_key_cannot_read_fails_and_the_others_run(project):
    proj = deploy(project, 'LeakyBucket("100/s", name="pace")')
    start(project, 1)
    results = hold(project, proj.send, 3)
    deploy(project, 'LeakyBucket("100/s", name="pace", key=lambda n: 1 // (n - 1))')
    start(project, 2)
    project.throttler.resume("send")
    outcomes = [result.get(timeout=60, propagate=False) for result in results]
    assert (outcomes[0], type(outcomes[1]).__name__, outcomes[2]) == (0, "InvalidJob", 2)


def test_uninstalling_hands_a_full_backlog_to_the_broker(project):
    proj = deploy(project, 'LeakyBucket("1/h", name="pace", key="user")', task_ignore_result=True)
    worker = start(project, 1)
    for n in range(500):
        proj.send.delay(n, n % 2)
    project.wait_held("pace", 498)
    wait_acked(project)
    worker.stop()

    enabled = project.throttler
    proj = deploy(project, None, throttle_enabled=False)
    project.worker(pool="threads")
    assert Throttler(proj.app).requeue() == 498
    wait_numbers(project, 500)
    wait_acked(project)
    assert numbers(project) == list(range(500))
    assert enabled.status("pace")[0].held == 0

"""Real workers, producers, callers and tools over several shards on one Redis."""

import json

import pytest
from celery import Celery

from harness.processes import wait_for
from tests.faults.helpers import wait_idle, wait_workers
from tests.support.project import most_within
from throttle import BacklogFull, InvalidRule, RateLimited, Throttler

SOURCE = """
tenants = Shard("tenants", ways=4)
each = SlidingLog("5/s", key="user", name="each", margin=0.5, shard=tenants)
one = Concurrency(1, key="user", name="one", shard=tenants)
daily = FixedWindow("2/day", name="daily", shard=Shard("quota"))

@task
@throttled(each, one)
def send(user, n):
    record(user, n=n)
    each.settle(1)

@task
@throttled(LeakyBucket("1/h", key="user", max_waiting=1, name="few", shard=tenants))
def bounded(user): ...

@task
@throttled("1000/s")
def unsharded(n):
    record("unsharded", n=n)
"""
USERS = ["ann", "bob", "cy", "dee", "x{y}", "7"]


def test_each_key_keeps_its_limit_and_order_however_it_is_sent(project):
    proj = project.define(SOURCE)
    project.workers(2)
    signatures = [proj.send.s(user, n) for n in range(8) for user in USERS[:3]]
    for index, signature in enumerate(signatures):
        signature.set(task_id=f"job{index}")
    assert project.throttler.enqueue_many(signatures) == [each.id for each in signatures]
    for n in range(8):
        proj.unsharded.delay(n)
        for user in USERS[3:]:
            proj.send.delay(user, n)
    project.wait_records(8 * 7)
    wait_idle(project)
    for user in USERS:
        numbers = [each.n for each in project.records(user)]
        assert (numbers if user in USERS[:3] else sorted(numbers)) == list(range(8))
        assert most_within(project.records(user), 1) <= 5
    [status] = project.throttler.status("each")
    assert (status.shard, status.ways, status.totals["succeeded"]) == ("tenants", 4, 48)
    check = project.celery("throttle", "check", "--deep")
    assert check.popen.wait(60) == 0, check.output
    assert "Every shard answers" in check.output


@pytest.mark.parametrize("target", ["send", "each"])
def test_a_tool_without_the_code_can_steer_a_rule_paused_before_its_first_deploy(project, target):
    project.define(SOURCE)
    project.throttler.pause(target)
    with Celery(set_as_current=False) as bare:
        bare.conf.update(project.settings)
        tool = Throttler(bare)
        [status] = tool.status("each")
        assert (status.shard, status.limit) == ("tenants", "5/s")
        tool.resume("each")
        tool.override("each", "50/s")
    [status] = project.throttler.status("each")
    assert (status.paused, status.limit) == (target == "send", "50/s")


CONTROLS = {
    "override": lambda throttler: throttler.override("each", "50/s"),
    "set_limit": lambda throttler: throttler.set_limit("each", "50/s", key="ann"),
    "enforce": lambda throttler: throttler.enforce("each", False),
}


@pytest.mark.parametrize("control", CONTROLS)
def test_a_tool_without_the_code_sees_any_control_from_before_the_first_deploy(project, control):
    def look(throttler):
        [status] = throttler.status("each")
        return status.limit, status.enforced, [(x.key, x.limit) for x in throttler.keys("each")]

    project.define(SOURCE)
    untouched = look(project.throttler)
    CONTROLS[control](project.throttler)
    steered = look(project.throttler)
    assert steered != untouched
    with Celery(set_as_current=False) as bare:
        bare.conf.update(project.settings)
        assert look(Throttler(bare)) == steered
        Throttler(bare).migrate()
        assert look(Throttler(bare)) == steered
    project.worker()
    wait_workers(project, 1)
    assert look(project.throttler) == steered


def test_every_control_and_view_covers_all_ways_even_without_the_code(project):
    proj = project.define(SOURCE)
    project.worker()
    wait_workers(project, 1)
    project.throttler.pause("send")
    results = {user: [proj.send.delay(user, n) for n in range(3)] for user in USERS}
    with Celery(set_as_current=False) as bare:
        bare.conf.update(project.settings)
        tool = Throttler(bare)
        wait_for(lambda: [(x.held, x.moving) for x in tool.status("each")] == [(18, False)])
        assert [(each.name, each.held, each.workers) for each in tool.queues()] == [
            ("celery", 18, 1)
        ]
        assert [each.key for each in tool.keys("each", limit=4)] == sorted(USERS)[:4]
        assert [each.key for each in tool.keys("each", after="cy")] == ["dee", "x{y}"]
        assert [each.place for each in tool.jobs("send", limit=7)] == [1] * 6 + [2]
        assert (tool.explain(results["cy"][2].id).place, tool.explain("none")) == (3, None)
        assert (tool.forecast("send").jobs, tool.forecast("send").reason) == (18, "paused")
        assert tool.cancel(results["ann"][0].id)
        assert tool.purge("send", key="bob") == 3
        for user in ("cy", "dee"):
            tool.pause("each", key=user)
        tool.override("each", "50/s")
        assert {each.limit for each in tool.keys("each")} == {"50/s"}
        tool.resume("send")
        project.wait_records(8)
        project.wait_held("send", 6)
        assert project.throttler.requeue("send") == 6
        project.wait_held("send", 6)
        assert tool.resume("each", keys=True) == 2
        project.wait_records(14)
        resume, *_, override = tool.changes(limit=4)
        assert (resume.action, override.action) == ("resume", "override")
        assert "2 keys" in resume.detail
    command = project.celery("throttle", "status", "each", "--json")
    assert command.popen.wait(60) == 0
    assert '"shard": "tenants"' in json.dumps(json.loads(command.output))


def test_callers_and_producers_need_no_worker(project):
    proj = project.define(SOURCE)
    throttler = project.throttler
    for _ in range(2):
        with throttler.acquire(proj.daily):
            pass
    with pytest.raises(RateLimited), throttler.acquire(proj.daily):
        pass
    throttler.reset("daily")
    with throttler.acquire(proj.daily), throttler.acquire(proj.one, arguments={"user": "ann"}):
        assert throttler.status("one")[0].running == 1
        with throttler.acquire(proj.one, proj.each, arguments={"user": "bob"}):
            assert throttler.status("one")[0].running == 2
    with pytest.raises(InvalidRule, match="must share a slot"):
        throttler.acquire(proj.daily, proj.one, arguments={"user": "ann"})

    throttler.enqueue(proj.bounded.s("ann"))
    with pytest.raises(BacklogFull):
        throttler.enqueue(proj.bounded.s("ann"))
    with pytest.raises(BacklogFull) as caught:
        throttler.enqueue_many(proj.bounded.s(user) for user in ["bob", "cy", "ann", "dee"])
    assert (len(caught.value.accepted), project.held("bounded")) == (2, 3)


@pytest.mark.parametrize("pool", ["prefork", "threads", "gevent", "solo"])
def test_a_backlog_in_one_shard_leaves_turns_for_the_others(project, pool):
    proj = project.define("""
        def define(name, shard):
            @app.task(name=name, shared=False, ignore_result=True)
            @throttled(Concurrency(100, name=name, shard=shard))
            def run():
                record(name)
                time.sleep(0.02)
            return run

        tasks = [define("a", Shard("a")), define("b", Shard("b")), define("main", None)]
    """)
    project.worker(pool=pool, concurrency=1)
    wait_for(lambda: [each.shard for each in project.throttler.status()] == ["a", "b", None])
    project.throttler.enqueue_many(task.s() for task in proj.tasks for _ in range(1000))
    for name in ("a", "b", "main"):
        project.wait_records(20, name)
    assert len(project.records()) < 1000

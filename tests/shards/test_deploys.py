"""Deploys and `migrate` add a shard, change its ways, give it a server, and roll back."""

import re

import pytest

from harness.processes import wait_for
from tests.faults.helpers import wait_idle, wait_log, wait_workers
from throttle import BacklogFull, RateLimited, Throttler
from throttle.rules.declarations import throttled_task
from throttle.store.admin.reports import catalogue
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.placement import TaskSpec

SOURCE = """
quota = FixedWindow("1000/day", key="user", name="quota", shard={shard})

@task(ignore_result=True)
@throttled(quota, Concurrency(1, key="user", name="one", shard={shard}))
def send(user, n):
    record(user, n=n)
"""
USERS = ["ann", "bob", "cy"]


def wait_home(project, shard, ways):
    def is_there():
        return {(x.shard, x.ways, x.moving) for x in project.throttler.status()} == {
            (shard, ways, False)
        }

    wait_for(is_there, f"the rules to be in {shard}")


def test_jobs_spending_and_controls_follow_each_deploy(project, own_redis):
    proj = project.define(SOURCE.format(shard=None))
    workers = [project.worker()]
    project.throttler.override("quota", "30/day")
    project.throttler.pause("send", key="cy")
    project.throttler.enqueue_many(proj.send.s(user, n) for n in range(150) for user in USERS)
    project.wait_records(60)
    for shard, name, ways in [("Shard('a')", "a", 1), ("Shard('b', ways=5)", "b", 5)]:
        proj = project.define(SOURCE.format(shard=shard), throttle_shards={"b": own_redis.url})
        check = project.celery("throttle", "check")
        assert check.popen.wait(60) == 0, check.output
        assert "The code wants them in" in " ".join(check.output.split())
        workers.append(project.worker())
        wait_log(workers[-1], "The code wants them in")
        dry_run = project.celery("throttle", "migrate", "--dry-run")
        assert dry_run.popen.wait(60) == 0
        assert re.search("Would move one, quota from .* with 390 held jobs", dry_run.output)
        assert name not in {x.shard for x in project.throttler.status()}
        runs = [project.celery("throttle", "migrate") for _ in range(2)]
        assert [each.popen.wait(60) for each in runs] == [0, 0], [each.output for each in runs]
        wait_home(project, name, ways)
        assert (project.held("send"), len(project.records())) == (390, 60)
        with (
            pytest.raises(RateLimited),
            project.throttler.acquire(proj.quota, arguments={"user": "ann"}),
        ):
            pass
    assert own_redis.client.keys("*:jobs")

    for worker in workers[:0:-1]:  # The first worker has no setting for the second shard.
        assert worker.stop() == 0
    proj = project.define(SOURCE.format(shard=None))
    [line] = project.throttler.migrate()
    assert line.endswith("from Shard('b', ways=5) to the main store, with 390 held jobs.")
    assert project.throttler.migrate() == []
    wait_home(project, None, 1)
    assert (project.held("send"), len(project.records())) == (390, 60)
    project.throttler.clear_override("quota", keys=True)
    assert project.throttler.resume("send", keys=True) == 1
    project.wait_records(450)
    wait_idle(project)
    for user in USERS:
        assert [each.n for each in project.records(user)] == list(range(150))
    assert project.throttler.status("quota")[0].totals["arrived"] == 451 + 1


def test_jobs_run_when_the_decorator_of_a_sharded_task_is_removed(project):
    proj = project.define(SOURCE.format(shard="Shard('a', ways=2)"))
    worker = project.worker()
    project.throttler.pause("quota")
    project.throttler.enqueue_many(proj.send.s(user, 0) for user in USERS)
    assert worker.stop() == 0
    project.define("@task\ndef send(user, n):\n    record(user, n=n)")
    project.worker()
    assert sorted(each.label for each in project.wait_records(3)) == USERS


TWO_RULES = """
@task(ignore_result=True)
@throttled(
    LeakyBucket("100/s", key="user", name="each", shard={shard}),
    {other}
)
def send(user):
    record(user)
"""


def test_a_new_rule_joins_its_tasks_others_and_one_that_cannot_holds_its_jobs(project):
    project.define(TWO_RULES.format(shard="Shard('a', ways=3)", other=""))
    assert project.worker().stop() == 0
    other = "Concurrency(1, key='user', name='one')"
    proj = project.define(TWO_RULES.format(shard=None, other=other))
    worker = project.worker()
    proj.send.delay("ann")
    project.wait_records(1)
    wait_home(project, "a", 3)
    assert worker.stop() == 0

    proj = project.define(TWO_RULES.format(shard=None, other="Concurrency(5, name='all')"))
    worker = project.worker()
    proj.send.delay("bob")
    project.throttler.enqueue(proj.send.s("cy"))
    project.wait_held("send", 2)
    wait_log(worker, "cannot work where its rules are")
    check = project.celery("throttle", "check")
    assert (check.popen.wait(60), len(project.records())) == (1, 1)
    assert "cannot work where its rules are" in " ".join(check.output.split())
    project.throttler.migrate()
    project.wait_records(3)


@pytest.mark.parametrize("was_deployed", [True, False])
def test_a_pause_outlasts_a_deploy_that_replaces_every_rule_and_the_shard(project, was_deployed):
    source = TWO_RULES.format(shard="Shard('a', ways=2)", other="")
    project.define(source)
    project.throttler.pause("send")  # Before the first deploy.
    if was_deployed:
        worker = project.worker()
        wait_workers(project, 1)  # Celery says that it is ready before it has declared its tasks.
        assert worker.stop() == 0
    wait_home(project, "a", 2)
    proj = project.define(source.replace('"each"', '"new"').replace("'a'", "'b'"))
    project.worker()
    proj.send.delay("ann")
    project.wait_held("send", 1)
    project.throttler.migrate()
    [status] = project.throttler.status("new")
    assert (status.shard, status.paused, status.held) == ("b", True, 1)
    project.throttler.resume("send")
    project.wait_records(1)


def test_a_pause_outlasts_a_deploy_that_drops_the_shard_and_reaches_producers_first(project):
    source = TWO_RULES.format(shard="Shard('a')", other="")
    project.define(source)
    worker = project.worker()
    wait_workers(project, 1)
    project.throttler.pause("send")
    assert worker.stop() == 0
    proj = project.define(TWO_RULES.format(shard=None, other="").replace('"each"', '"new"'))
    project.throttler.enqueue(proj.send.s("ann"))
    project.worker()
    shard = project.throttler._connection.stores["a/1/0"]
    wait_for(lambda: project.records() or catalogue(shard).lanes, "the job to be filed again")
    [status] = project.throttler.status("new")
    assert (status.shard, status.paused, status.held, project.records()) == ("a", True, 1, [])
    project.throttler.resume("send")
    project.wait_records(1)


@pytest.mark.parametrize("has_the_task", [True, False])
def test_a_pause_moves_with_its_rules_before_the_first_deploy(project, has_the_task):
    source = TWO_RULES.format(shard="Shard('a')", other="")
    project.define(source)
    project.throttler.pause("send")
    source = source.replace('"each"', '"new"').replace("'a'", "'b'")
    project.define(source if has_the_task else "")
    project.throttler.migrate()
    proj = project.define(source)
    project.worker()
    proj.send.delay("ann")
    wait_for(lambda: project.records() or project.held("send"), "the job to arrive")
    [status] = project.throttler.status("new")
    shard = "b" if has_the_task else None
    assert (status.shard, status.paused, project.records()) == (shard, True, [])
    project.throttler.resume("send")
    project.wait_records(1)


JOINING = """
first = LeakyBucket("5/s", key="user", name="first", shard=Shard("a"))
second = LeakyBucket("5/s", key="user", name="second", shard=Shard("a"))
far = LeakyBucket("5/s", key="user", name="far", shard=Shard("b"))
main = LeakyBucket("5/s", key="user", name="main")
new = LeakyBucket("5/s", key="user", name="new", shard=Shard("b"))

@task
@throttled({rule})
def send(user):
    record(user)

for rule in second, far, main:
    @app.task(name=f"with_{{rule.name}}", shared=False)
    @throttled(rule)
    def other(user): ...
"""


@pytest.mark.parametrize(("target", "key"), [("send", {}), ("first", {"key": "ann"})])
def test_check_refuses_a_deploy_that_takes_a_task_away_from_its_pause(project, target, key):
    project.define(JOINING.format(rule="first"))
    worker = project.worker()
    wait_workers(project, 1)
    project.throttler.pause(target, **key)
    for rule, is_refused in {"far": True, "main": True, "second": False, "new": False}.items():
        project.define(JOINING.format(rule=rule))
        check = project.celery("throttle", "check")
        assert check.popen.wait(60) == is_refused, check.output
        assert ("would stay behind in" in " ".join(check.output.split())) == is_refused
    proj = project.define(JOINING.format(rule="far"))
    project.throttler.migrate()
    check = project.celery("throttle", "check")
    assert check.popen.wait(60) == 0, check.output
    assert worker.stop() == 0
    project.worker()
    job = proj.send.delay("ann")
    wait_for(lambda: project.records() or project.held("far"), "the job to arrive")
    assert (project.records(), project.throttler.explain(job.id).reason) == ([], "paused")


def test_a_task_that_was_paused_and_never_deployed_is_forgotten_with_its_rules(project):
    project.define(TWO_RULES.format(shard="Shard('a')", other=""))
    project.throttler.pause("send")
    project.throttler.resume("send")
    project.define("@task\n@throttled('1/s')\ndef other(): ...")
    project.throttler.migrate()
    project.worker()
    wait_workers(project, 1)
    main = project.throttler._connection.store
    wait_for(lambda: "each" not in catalogue(main).limits, "the rule to be forgotten")
    assert not main.client.exists(f"{main.prefix}expected")


def test_a_producer_of_the_old_code_follows_a_move_and_its_place_does_too(project):
    source = """
        @task
        @throttled(LeakyBucket("1/h", key="user", max_waiting=2, name="few", shard={shard}))
        def send(user): ...
    """
    old = project.define(source.format(shard=None))
    producer, signatures = Throttler(old.app), [old.send.s("ann") for _ in range(2)]
    producer.pause("few")
    producer.enqueue(signatures[0])
    spec = TaskSpec(old.send.name, throttled_task(old.send))
    job = NewJob("later", b"", spec.place("celery", 0, ["ann"], {}, {}))
    assert producer._connection.router.reserve(spec, job, "place", True)[1] is None

    project.define(source.format(shard="Shard('a', ways=4)"))
    assert len(project.throttler.migrate()) == 1
    with pytest.raises(BacklogFull):
        producer.enqueue(signatures[1])

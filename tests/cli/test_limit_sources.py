"""`status` and `explain` say why a limit is not the declared one, and why jobs do not move."""

import re

import pytest

from harness.processes import wait_for
from tests.cli.conftest import Terminal
from tests.support.project import Project

SOURCE = """
    def declare(name, *rules, **options):
        def run(who="a"):
            record(name)
        run.__name__ = run.__qualname__ = f"{name}_task"
        globals()[name] = task(throttled(*rules, **options)(run))

    declare("adapts", LeakyBucket("10/h", name="adapts", adapt=True))
    declare("warms", LeakyBucket("10/h", name="warms", warm_up="10d"))
    declare("timed", LeakyBucket("10/h", name="timed", during={"* * * * *": "2/h"}))
    declare("sized", LeakyBucket("10/h", name="sized", key="who", sized_by=lambda who: "3/h"))
    declare("closed", LeakyBucket("1/s", name="closed", during={"* * * * *": "paused"}),
            Concurrency(5, name="beside"))
    declare("trial", LeakyBucket("1/h", name="trial", key="who", enforce=False))
    declare("gpu", Concurrency(2, name="gpu", key=Host()))
    declare("quiet", LeakyBucket("1/s", name="quiet"), unique=Unique("who", quiet="1h"))
"""


@pytest.fixture(scope="module")
def cli(tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp("sources"), shared_redis.url)
    try:
        project.define(SOURCE)
        project.worker(pool="threads")
        yield Terminal(project)
    finally:
        project.close()


def send(cli, name, count):
    return [getattr(cli.project.module, name).delay() for _ in range(count)][-1]


def words(cli, *arguments):
    return " ".join(cli(*arguments).split())


def test_status_says_which_limit_is_for_each_machine(cli):
    assert "gpu 2 at once per machine " in words(cli, "status", "gpu")
    assert [each.name for each in cli.project.throttler.status() if each.per_host] == ["gpu"]


@pytest.mark.parametrize(
    ("name", "limit", "why"),
    [
        ("adapts", "1/h", "adapted to the downstream"),
        ("warms", "1/h", "lowered while it warms up"),
        ("timed", "2/h", "set by the schedule"),
        ("sized", "3/h", "set by the key's jobs"),
    ],
)
def test_the_limit_in_force_and_its_source(cli, name, limit, why):
    job = send(cli, name, 2)
    cli.project.wait_records(1, name)
    cli.project.wait_held(name, 1)
    status = words(cli, "status", name)
    assert f" {limit} " in status
    assert why in status
    assert f"Rule {name} Limit {limit}, {why}" in words(cli, "explain", job.id).replace(
        "Key a ", ""
    )


def test_a_schedules_pause_and_the_rule_that_it_stops(cli):
    job = send(cli, "closed", 1)
    cli.project.wait_held("closed", 1)
    assert "paused by the schedule" in words(cli, "status", "closed")
    assert "stopped by the pause of closed" in words(cli, "status", "beside")
    assert re.search("Why It is paused.* Rule closed", words(cli, "explain", job.id))


def test_what_an_unenforced_rule_would_have_done(cli):
    send(cli, "trial", 3)
    cli.project.wait_records(3, "trial")
    status = words(cli, "status", "trial")
    assert re.search(
        r"not enforced: it would have held 2 jobs, lately for up to (1h59m|2h)", status
    )
    assert re.search(r"a 0 1/h would wait (1h59m|2h)", status)


def test_merged_jobs_and_the_wait_for_quiet(cli):
    send(cli, "quiet", 3)
    wait_for(lambda: cli.json("status", "quiet")[0]["totals"]["merged"] == 2, "merges")
    assert "2 merged" in words(cli, "status", "quiet")
    [job] = cli.json("jobs", "quiet")
    said = words(cli, "explain", job["task_id"])
    assert "repeats" in said
    assert re.search(r"Starts in about (59m|1h)", said)

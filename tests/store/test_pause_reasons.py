"""Who paused, why and since when; and globs as targets."""

from datetime import datetime
from math import inf

import pytest

from throttle import InvalidRule, LeakyBucket, SlidingLog, UnknownRule
from throttle.client.operator import Operator
from throttle.store.admin import integrity
from throttle.store.admin.limiters import read_limiters
from throttle.store.poll import Pause

DOWN = "ConnectionError: secret.example is down"


def operator_of(world):
    return Operator(world.throttler._connection.app, world.throttler._connection, "ann")


def by_user(rate="10/s", key="user", **options):
    return LeakyBucket(rate, key=key, margin=0, **options)


def pause_of(world, job):
    pause = world.throttler.explain(job.id).pause
    since = pause.since and datetime.fromisoformat(pause.since).timestamp() - world.epoch
    return pause.by, pause.reason, since


def refuse(world, job, cause=DOWN):
    world.finish(job, "deferred", Pause(60, None, False, True, None, None, cause))


def rounds(world):
    [(found, _)] = read_limiters(world.store, [("api", "a", ())], with_state=True)
    return found.get("refusals")


@pytest.mark.parametrize("target", ["api", "send"])
@pytest.mark.parametrize("key", [{}, {"key": "a"}])
def test_a_pause_keeps_who_why_and_since_through_deploys_and_leaves_nothing(world, target, key):
    world.task("send", by_user(name="api"))
    world.run(5)
    operator_of(world).pause(target, reason="first", duration=500, **key)
    world.run(5)
    operator_of(world).pause(target, reason=" Ticket 7:\n«é» ", duration=500, **key)
    job = world.send("send", user="a")
    assert world.throttler.changes()[0].detail.endswith("): Ticket 7: «é»")
    for step in (
        lambda: None,
        lambda: integrity.repair(world.store),
        lambda: world.task("send", by_user(name="other")),
        lambda: world.task("send", by_user(name="third", key=lambda user: user.upper())),
    ):
        step()
        world.run(1)
        assert pause_of(world, job) == ("ann", "Ticket 7: «é»", 5)
        assert world.status("send").pauses == [world.throttler.explain(job.id).pause]
    world.run(600)
    assert (len(job.starts), world.leftovers()) == (1, [])


@pytest.mark.parametrize("how", [{"key": "a"}, {"keys": True}])
def test_a_resume_leaves_no_note(world, how):
    world.task("send", by_user())
    world.control("pause", "send", key="a", reason="why")
    assert world.throttler.keys("send")[0].pauses[0].reason == "why"
    world.control("resume", "send", **how)
    assert [key for key in world.stored_keys() if "pause" in key] == []


def test_explain_names_the_pause_that_holds_longest(world):
    world.task("send", by_user(name="api", during={"0-4 * * * *": "paused"}))
    world.run(70)
    job = world.send("send", user="a")
    world.control("pause", "send", key="b", reason="another key")
    operator_of(world).pause("api", duration=10, reason="short")
    assert pause_of(world, job) == ("schedule", "", 0)
    operator_of(world).pause("send", key="a", duration=1000, reason="long")
    assert pause_of(world, job) == ("ann", "long", 70)


def test_a_job_that_no_pause_holds_has_none(world):
    world.task("send", by_user())
    assert world.throttler.explain(world.send("send", 2).id).pause is None


def test_a_back_off_has_its_latest_cause_and_began_after_the_last_success(world):
    world.task("send", by_user(name="api"))
    first, second = world.send_each("send", [{"user": "a", "duration": inf}] * 2)
    world.run(1)
    refuse(world, first, "Timeout")
    refuse(world, second, "Timeout")
    assert rounds(world) == 1
    world.run(65)
    refuse(world, first)
    assert (pause_of(world, first), rounds(world)) == (("back-off", DOWN, 1), 2)
    assert world.status("api").pauses[0].reason == DOWN
    world.run(65)
    world.finish(first)
    assert rounds(world) is None
    refuse(world, second)
    assert pause_of(world, second) == ("back-off", DOWN, 131)


def test_a_run_of_failures_is_forgotten_with_an_idle_key(world):
    world.task("send", by_user(name="api"))
    job = world.send("send", user="a", duration=inf)
    refuse(world, job)
    world.control("purge", "api")
    world.run(700)
    world.poll(world.worker)
    assert [key for key in world.stored_keys() if key.startswith("limiter:")] == []


def test_no_reason_gives_a_hidden_key_away(world):
    world.task("send", by_user(name="api", show_keys=False))
    job = world.send("send", user="secret.example", duration=inf)
    refuse(world, job)
    assert pause_of(world, job) == ("back-off", "ConnectionError", 0)
    for target in ("api", "send"):
        world.control("pause", target, key="secret.example", reason="SECRET.example has not paid")
        throttler = world.throttler
        shown = throttler.status(), throttler.keys("api"), throttler.changes()
        assert "secret" not in repr([shown, throttler.explain(job.id)]).lower()


def test_a_reason_is_text(world):
    world.task("send", by_user())
    with pytest.raises(InvalidRule, match="must be text"):
        world.throttler.pause("send", reason=7)


@pytest.fixture
def crm(world):
    shared = LeakyBucket("100/s", name="shared")
    world.task("crm.pull", by_user(), shared)
    world.task("crm.push", LeakyBucket("100/s", cost="cost"))
    world.task("mail[eu]", by_user(), shared)
    return world


def started_tasks(world, **fields):
    jobs = [world.send(task, **fields) for task in world.plans]
    world.run(1)
    return [job.task for job in jobs if job.starts]


def test_a_glob_pauses_and_resumes_the_tasks_that_it_matches(crm):
    crm.control("pause", "crm.*")
    assert started_tasks(crm) == ["mail[eu]"]
    assert [(x.tasks[0], x.paused, x.held) for x in crm.throttler.status("crm.*")] == [
        ("crm.pull", True, 1),
        ("crm.push", True, 1),
        ("crm.pull", False, 1),
    ]
    crm.control("resume", "crm.p*")
    assert (len(started_tasks(crm)), len(crm.started)) == (3, 6)


def test_a_star_stops_free_jobs_and_callers_too(crm):
    rule = SlidingLog("5/s", name="calls")
    assert crm.allows(rule)
    crm.control("pause", "*", reason="incident")
    assert (started_tasks(crm, cost=0), crm.allows(rule)) == ([], False)
    assert all(each.paused for each in crm.throttler.status("*"))
    crm.control("resume", "*")
    assert (len(started_tasks(crm)), crm.allows(rule)) == (3, True)


def test_a_glob_with_a_key_leaves_out_what_has_no_keys(crm):
    crm.control("pause", "crm.*", key="a")
    assert started_tasks(crm, user="a") == ["crm.push", "mail[eu]"]
    assert crm.control("resume", "*", key="a") == 1


def test_a_name_goes_before_a_glob_and_other_controls_take_none(crm):
    crm.control("pause", "mail[eu]")
    assert started_tasks(crm) == ["crm.pull", "crm.push"]
    with pytest.raises(UnknownRule, match="matches no rule"):
        crm.throttler.pause("sms.*")
    with pytest.raises(UnknownRule, match="is called"):
        crm.throttler.purge("*")

"""A deploy ends no pause."""

import pytest

from tests.store.test_deploys import deploy, fill, leaky, version
from throttle import Concurrency

USERS = [{"user": user} for user in ("Ann", "Bob") * 20]


def as_typed(**options):
    return leaky("10/s", key=lambda user: user, **options)


def in_lower_case(rate="10/s", **options):
    return leaky(rate, key=lambda user: user.lower(), **options)


def pauses(world):
    return {(each.all_keys, each.key) for x in world.throttler.status() for each in x.pauses}


def users(jobs):
    return {job.arguments["user"] for job in jobs}


def rule_name(world):
    [status] = world.throttler.status()
    return status.name


@pytest.mark.parametrize(
    "after", [leaky("300/min"), leaky("10/s", name="api"), Concurrency(5), as_typed()], ids=repr
)
def test_a_rules_pause_passes_to_what_replaces_it(make_world, after):
    world, held = fill(make_world, leaky("10/s"), jobs=USERS)
    world.control("pause", rule_name(world))
    deploy(world, after)
    assert (world.run(60), world.status("send").paused) == ([], True)
    world.control("resume", world.status("send").name)
    world.run(60)
    assert (len(world.started), pauses(world), world.leftovers()) == (len(held), set(), [])


def test_a_pause_comes_back_with_a_rollback_and_a_resume_does_too(make_world):
    world, _ = fill(make_world, leaky("10/s"))
    world.control("pause", rule_name(world), duration=100)
    world.stop(world.add(version(leaky("300/min"))))
    assert world.run(50) == []
    new = world.add(version(leaky("300/min")))
    world.control("resume", "send:leaky-bucket/min")
    world.stop(new)
    assert world.run(1)


def test_a_successor_that_other_tasks_use_does_not_pause_them(world):
    shared = leaky("10/s", name="shared")
    world.task("other", shared)
    world.task("send", leaky("10/s", name="own"))
    world.control("pause", "own")
    held = world.send("send")
    world.task("send", shared)
    other = world.send("other")
    world.run(10)
    assert world.started == [other]
    world.control("resume", "send")
    assert world.run(10) == [held]


@pytest.mark.parametrize("by_task", [False, True], ids=["on the rule", "on the task"])
@pytest.mark.parametrize("rate", ["10/s", "600/min"])
def test_a_keys_pause_passes_to_the_new_keys_of_its_jobs(make_world, rate, by_task):
    world, _ = fill(make_world, as_typed(), jobs=USERS)
    world.control("pause", "send" if by_task else rule_name(world), key="Ann")
    old = world.worker
    world.add(version(in_lower_case(rate)))
    assert users(world.run(60)) == {"Bob"}
    assert pauses(world) == {(False, "ann")}
    world.control("resume", "send" if by_task else world.status("send").name, key="ann")
    world.control("resume", "send", key="ann")
    [late] = world.send_each("send", USERS[:1], via=old)  # It must not bring the pause back.
    world.run(60)
    assert (late.starts != [], pauses(world)) == (True, set())


def test_a_keys_pause_and_override_stay_if_only_the_period_changes(make_world):
    world, _ = fill(make_world, as_typed(), jobs=USERS[:1])
    world.control("pause", rule_name(world), key="Cy", duration=100)
    world.control("override", rule_name(world), "1/h", key="Di")
    deploy(world, leaky("600/min", key=lambda user: user))
    assert pauses(world) == {(False, "Cy")}
    jobs = world.send_each("send", [{"user": user} for user in ("Cy", "Di", "Di")])
    world.run(200)
    assert [len(job.starts) for job in jobs] == [1, 1, 0]
    assert jobs[0].started_at == pytest.approx(100.5)


def test_a_pause_that_has_no_job_is_not_shown_unless_a_job_turns_out_to_have_its_key(make_world):
    world, _ = fill(make_world, as_typed(), jobs=USERS[:1])
    for key in "Cy", "di":
        world.control("pause", rule_name(world), key=key)
    deploy(world, in_lower_case())
    assert pauses(world) == set()
    cy, _ = world.send_each("send", [{"user": "Cy"}, {"user": "di"}])
    world.run(10)
    assert (world.started[1:], pauses(world)) == ([cy], {(False, "di")})


def test_the_pause_of_a_removed_rule_is_not_shown_and_comes_back_with_the_rule(make_world):
    world, _ = fill(make_world, leaky("10/s"), leaky("9/s", name="api"))
    world.control("pause", "api")
    stray = world.add(version(leaky("10/s")))
    assert (len(world.run(1)), pauses(world)) == (10, set())
    world.stop(stray)
    assert (world.run(10), pauses(world)) == ([], {(True, None)})


def test_a_keys_pause_stays_shown_if_the_stored_spec_does_not_tell_of_its_selector(make_world):
    """That is how a migration leaves it."""
    world = make_world(version(as_typed()))
    world.control("pause", "send", key="Cy")
    world.stop(world.worker)
    forget_keys = """
        local specs = cmsgpack.unpack(redis.call('HGET', KEYS[1], 'send'))
        specs[1].keys = nil
        redis.call('HSET', KEYS[1], 'send', cmsgpack.pack(specs))
    """
    world.store.client.eval(forget_keys, 1, f"{world.store.prefix}task_specs")
    deploy(world, as_typed(), Concurrency(5))
    assert pauses(world) == {(False, "Cy")}

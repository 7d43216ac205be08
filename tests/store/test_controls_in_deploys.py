"""What an operator has set holds while a deploy renames a rule, or goes queue by queue."""

import pytest

from tests.store.test_deploys import deploy, fill, leaky, version
from tests.store.test_pauses_in_deploys import as_typed, in_lower_case, pauses, users


def overrides(world):
    return [each.limit for each in world.status("send").overrides]


@pytest.mark.parametrize("name", [None, "api"])
@pytest.mark.parametrize(("after", "kept"), [("600/min", ["1/min"]), ("300/min", [])])
@pytest.mark.parametrize("is_rolling", [True, False])
def test_only_a_new_rate_ends_the_rules_override(make_world, name, after, kept, is_rolling):
    world, _ = fill(make_world, leaky("10/s", name=name))
    world.control("override", "send", "1/min")
    if not is_rolling:
        world.stop(world.worker)
    deploy(world, leaky(after, name=name))
    assert overrides(world) == kept
    assert (len(world.run(10)) <= 1) == bool(kept)


def test_a_stray_worker_with_another_period_ends_no_override(make_world):
    world, _ = fill(make_world, leaky("10/s"))
    world.control("override", "send", "1/h")
    stray = world.add(version(leaky("6000/min")))
    assert world.run(10) == []
    world.stop(stray)
    assert (world.run(10), overrides(world)) == ([], ["1/h"])


def test_an_override_that_was_cleared_does_not_come_back_with_a_rollback(make_world):
    world, _ = fill(make_world, leaky("10/s"))
    world.control("override", "send", "1/h")
    deploy(world, leaky("600/min"))
    world.control("clear_override", "send:leaky-bucket/min")
    deploy(world, leaky("10/s"))
    assert world.status("send:leaky-bucket/s").overrides == []


def test_a_renamed_rules_override_ends_on_time(make_world):
    world, _ = fill(make_world, leaky("10/s"))
    world.control("override", "send", "1/h", duration=20)
    deploy(world, leaky("600/min"))
    assert world.run(19) == []
    assert len(world.run(3)) > 10


@pytest.mark.parametrize("in_code", [True, False])
def test_a_renamed_rule_keeps_the_enforce_switch(make_world, in_code):
    world, _ = fill(make_world, leaky("10/s", enforce=in_code))
    world.control("enforce", "send", not in_code)
    deploy(world, leaky("300/min", enforce=in_code))
    assert world.status("send:leaky-bucket/min").enforced is not in_code


@pytest.mark.parametrize("by_task", [False, True], ids=["on the rule", "on the task"])
def test_a_keys_pause_holds_while_queues_are_deployed_one_by_one(make_world, by_task):
    world = make_world(version(as_typed(name="api")))
    old = [world.worker, world.add(version(as_typed(name="api"), queue="other"))]
    target = "send" if by_task else "api"
    for key in "Ann", "Bob":
        world.control("pause", target, key=key)
    world.send_each("send", [{"user": "Ann"}, {"user": "Cy"}], via=old[0])
    world.send_each("send", [{"user": "Bob", "queue": "other"}], via=old[1])
    for worker in old:
        world.run(1)
        world.add(version(in_lower_case(name="api"), queue=worker.queue))
        world.run(1)
        world.stop(worker)
    world.run(10)
    assert users(world.started) == {"Cy"}
    assert pauses(world) >= {(False, "ann"), (False, "bob")}
    for key in "ann", "bob":
        world.control("resume", target, key=key)
    assert users(world.run(10)) == {"Ann", "Bob"}

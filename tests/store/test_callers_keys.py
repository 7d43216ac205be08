"""A process that does not declare a rule still knows whether it has keys."""

import pytest

from throttle import Host, InvalidRule, LeakyBucket


@pytest.mark.parametrize(
    ("key", "shown"), [("user", (True, False)), (Host(), (False, True)), (None, (False, False))]
)
@pytest.mark.parametrize("user", ["callers", "a task"])
def test_a_rule_with_no_held_job_is_shown_with_its_kind_of_key(world, user, key, shown):
    rule = LeakyBucket("1/s", key=key, name="api")
    if user == "callers":
        assert world.allows(rule)
    else:
        world.task("send", rule)
    world.run(60)
    status = world.status("api")
    assert (status.keyed, status.per_host) == shown


def test_a_key_is_refused_for_a_deployed_rule_that_has_none(world):
    world.task("send", LeakyBucket("1/s"))
    with pytest.raises(InvalidRule, match="has no key"):
        world.throttler.pause("send", key="ann")

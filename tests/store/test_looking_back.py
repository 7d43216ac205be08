"""Pages of changes, the search for one key, and an override that keeps its end."""

import msgpack
import pytest

from throttle import InvalidRule, LeakyBucket
from throttle.client.operator import Operator
from throttle.client.targets import ALL


@pytest.fixture
def operator(world):
    world.task("t", LeakyBucket("1/h", key="user", name="r"))
    connection = world.throttler._connection
    return Operator(connection.app, connection)


def test_pages_of_changes_stay_put_while_more_are_made_and_the_oldest_go(world, operator):
    for n in range(1005):
        world.throttler._control._record("reset", "r", str(n), "")
    paged = operator.changes("r", limit=300)
    operator.pause("r", key="late")
    while page := operator.changes("r", after=paged[-1], limit=300):
        paged += page
    assert [each.key for each in paged] == [str(n) for n in range(1004, 5, -1)]
    assert operator.changes(after=paged[7].number, limit=2) == paged[8:10]
    with pytest.raises(InvalidRule, match="after"):
        operator.changes(after="yesterday")


def test_changes_that_were_stored_without_numbers_get_them(world, operator):
    store = operator.store
    old = msgpack.packb({"action": "reset", "target": "r", "at": 1})
    store.client.delete(f"{store.prefix}changes")
    store.client.rpush(f"{store.prefix}changes", old, old)
    assert [each.number for each in operator.changes()] == [2, 1]
    operator.pause("r")
    assert [each.number for each in operator.changes()] == [3, 2, 1]


@pytest.mark.parametrize("junk", [b"\xc1junk", b"7", b""])
def test_an_unreadable_change_stops_no_control(world, operator, junk):
    operator.store.client.rpush(f"{operator.store.prefix}changes", junk)
    operator.pause("r")
    assert world.status("r").paused


@pytest.mark.parametrize("key", ["a", None, ("eu", "7")])
def test_a_key_has_its_own_changes(operator, key):
    operator.override("r", "2/h", key=key)
    operator.pause("t", key=key)
    for other in ("b", ALL):
        operator.pause("r", key=other)
    newer, older = operator.changes("r", key=key)
    assert (newer.action, older.action) == ("pause", "override")
    assert operator.changes("r", key=key, after=newer) == [older]
    with pytest.raises(InvalidRule, match="Name that too"):
        operator.changes(key=key)


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_the_exact_key_comes_first_though_its_jobs_are_not_due(world, operator, limit):
    keys = ["t-1", "t-10", "t-11", "t-12", "t-1~"]
    for key in [*keys, "t-2"]:
        world.send("t", user=key, eta=60)
    paged = operator.keys("r", match="t-1", limit=1)
    while page := operator.keys("r", match="t-1", after=paged[-1], limit=limit):
        paged += page
    assert [(each.key, each.held) for each in paged] == [(key, 0) for key in keys]
    assert operator.keys("r", match='"t-1"', limit=1) == paged[:1]


def test_an_override_can_keep_the_end_of_the_one_in_force(world, operator):
    with pytest.raises(InvalidRule, match="no end to keep"):
        operator.override("r", "3/h", keep_end=True)
    operator.override("r", "2/h", duration="30m")
    world.run(600)
    assert "had 20 min left, and has no end" in operator.warnings("override", "r")[0]
    with pytest.raises(InvalidRule, match="not both"):
        operator.override("r", "3/h", duration="1h", keep_end=True)
    operator.override("t", "3/h", keep_end=True)
    operator.override("r", "4/h", key="a", keep_end=True)
    found = {each.limit: each.remaining for each in world.status("r").overrides}
    assert found == pytest.approx({"3/h": 1200, "4/h": 1200}, abs=0.01)

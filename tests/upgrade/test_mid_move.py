"""The last release's workers moved rules, and one may have been killed at it."""

from contextlib import suppress

import pytest

from harness.processes import wait_for
from harness.release import LAST
from tests.upgrade.fleet import NEW
from throttle import StoreUnavailable

SOURCE = """
where = {{"key": "user", "shard": {shard}}}

@task(ignore_result=True)
@throttled(SlidingLog("10/h", name="quota", **where), Concurrency(1, name="one", **where))
def send(user, n):
    note(user, n=n)

def fill():
    Throttler(app).pause("send", key="cy")
    Throttler(app).enqueue_many(send.s(user, n) for n in range(40) for user in ("ann", "bob", "cy"))

if CODE == "old":
    from throttle.store.script import Store

    def call_and_die(store, name, *arguments, call=Store.call, **options):
        answer = call(store, name, *arguments, **options)
        if name == {last_call!r}:
            os.killpg(0, 9)
        return answer

    Store.call = call_and_die
"""


@pytest.mark.parametrize("last_call", ["gate", "adopt", "import"])
def test_a_store_that_was_left_in_mid_move_opens_whole(fleet, last_call):
    fleet.define(SOURCE.format(shard=None, last_call=None), throttle_lease=2)
    assert fleet.call(LAST, "fill").popen.wait(60) == 0
    worker = fleet.start(LAST)
    fleet.wait_records(20)
    assert worker.stop() == 0
    fleet.define(SOURCE.format(shard="throttle.Shard('a', ways=3)", last_call=last_call))
    assert fleet.command(LAST, "worker", "-c1").popen.wait(60) == -9

    fleet.start(NEW)

    def has_moved():
        """The main partition is migrated last. While it is missing, status goes by the code."""
        with suppress(StoreUnavailable):
            found = {(x.shard, x.moving, x.held, *x.missing) for x in fleet.throttler.status()}
            return found == {("a", False, 100)}

    wait_for(has_moved, "the move to end")
    assert [each.key for each in fleet.throttler.status("quota")[0].pauses] == ["cy"]
    assert len(fleet.records()) == 20
    fleet.throttler.override("quota", "100/h")
    fleet.throttler.resume("send", keys=True)
    fleet.wait_records(120)
    fleet.wait_idle()
    for user in ("ann", "bob", "cy"):
        assert [each.n for each in fleet.records(user)] == list(range(40))
    fleet.assert_sound()

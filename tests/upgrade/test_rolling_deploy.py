"""New workers start before the old ones stop, under traffic."""

from itertools import pairwise

import pytest

from harness.processes import wait_for
from harness.redis_server import RedisServer
from harness.release import COMMITS, LAST
from tests.support.project import most_within
from tests.upgrade.fleet import NEW, OLD
from throttle import RateLimited, StoreUnavailable

# The margin is wide, so that a busy machine cannot push a start into the next window.
SOURCE = """
where = {{"shard": throttle.Shard("mail", ways=2)}} if {is_sharded} else {{}}
each = SlidingLog("4/s", margin=0.5, key="user", name="each", **where)
one = Concurrency(1, name="one")

@task
@throttled(each)
def send(n, user):
    note("send", n=n, user=user)

@task(acks_late=True)
@throttled(one, LeakyBucket("8/s", name="pace"))
def charge(n):
    began = time.time()
    time.sleep(0.02)
    note("charge", n=n, began=began)
"""
CALLERS = """
where = {"shard": throttle.Shard("calls")}
quota, one = SlidingLog("2/h", name="quota", **where), Concurrency(1, name="one", **where)

def call():
    with Throttler(app).acquire(quota, one, timeout=30):
        note("inside")
        wait_for_file("go")
"""


@pytest.mark.parametrize("commit", COMMITS)
def test_a_rolling_deploy_loses_nothing_and_keeps_the_limits(fleet, commit):
    proj = fleet.define(SOURCE.format(is_sharded=commit == LAST), throttle_lease=4)
    sent = []

    def send(count):
        for n in range(len(sent), len(sent) + count):
            proj.send.delay(n, n % 3)
            proj.charge.delay(n)
            sent.append(n)

    old = fleet.start(commit)
    fleet.operate(commit, "pause", "each", "--key", "2")
    send(30)
    fleet.wait_records(1, "send")
    new = fleet.start(NEW)
    send(20)
    new.wait_until(lambda: "in use by an earlier release" in new.output, "it said why it waits")
    fleet.wait_records(len(fleet.records("charge")) + 2, "charge")
    assert {each.code for each in fleet.records()} == {OLD}
    assert old.stop() == 0
    wait_for(
        lambda: any(each.code == NEW for each in fleet.records()), "the new worker's first job"
    )

    refused = fleet.command(commit, "throttle", "status")
    assert refused.popen.wait(60) == 1
    assert "format version 2.0" in refused.output
    assert 2 not in {each.user for each in fleet.records("send")}
    fleet.throttler.resume("each", key=2)
    for label in ("send", "charge"):
        wait_for(lambda label=label: set(fleet.numbers(label)) == set(sent), f"each {label}")
    fleet.wait_idle()
    assert fleet.numbers("send") == fleet.numbers("charge") == sent
    for user in range(3):
        assert most_within([each for each in fleet.records("send") if each.user == user], 1) <= 4
    spans = sorted((each.began, each.time) for each in fleet.records("charge"))
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    fleet.assert_sound()


@pytest.fixture
def shard_server(tmp_path):
    with RedisServer(
        tmp_path / "shard", "--appendonly", "yes", "--appendfsync", "always"
    ) as server:
        yield server


def test_a_shard_with_an_old_lease_or_no_answer_holds_up_every_partition(fleet, shard_server):
    proj = fleet.define(CALLERS, throttle_shards={"calls": shard_server.url})
    caller = fleet.call(LAST, "call")
    fleet.wait_records(1, "inside")
    with pytest.raises(StoreUnavailable, match=r"shard calls.*1 lease"):
        fleet.throttler.migrate()
    assert "quota" in fleet.operate(LAST, "status")

    fleet.touch("go")
    assert caller.popen.wait(60) == 0
    shard_server.kill()
    with pytest.raises(StoreUnavailable, match="until all of it answers"):
        fleet.throttler.migrate()
    shard_server.start()
    assert "quota" in fleet.operate(LAST, "status")
    with fleet.throttler.acquire(proj.quota, proj.one):
        pass
    with pytest.raises(RateLimited), fleet.throttler.acquire(proj.quota):
        pass
    assert fleet.throttler.migrate() == []
    fleet.assert_sound()

"""The changelog's steps for going back to the last release."""

from harness.release import LAST
from tests.support.project import most_within
from tests.upgrade.fleet import NEW, OLD

SOURCE = """
if CODE == "old":
    app.conf.throttle_prefix = "back:"

@task
@throttled(SlidingLog("4/s", margin=0.5, key="user", name="each"))
def send(n, user):
    note("send", n=n, user=user)
"""


def test_held_jobs_run_once_on_the_last_release_and_keep_to_its_rules(fleet):
    proj = fleet.define(SOURCE)
    fleet.throttler.pause("each")
    new = fleet.start(NEW)
    for n in range(12):
        proj.send.delay(n, n % 2)
    fleet.wait_held("each", 12)
    assert new.stop() == 0
    fleet.operate(NEW, "requeue")

    fleet.operate(LAST, "pause", "each", "--key", "1")
    fleet.start(LAST)
    fleet.wait_records(6, "send")
    assert fleet.numbers("send") == [*range(0, 12, 2)]
    assert most_within(fleet.records("send"), 1) <= 4
    fleet.operate(LAST, "resume", "each", "--key", "1")
    fleet.wait_records(12, "send")
    assert fleet.numbers("send") == [*range(12)]
    assert {each.code for each in fleet.records()} == {OLD}

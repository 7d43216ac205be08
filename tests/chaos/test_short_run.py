"""One round of faults on a Cluster, and the same rig with the product broken on purpose."""

import pytest

from tests.chaos.checker import MERGED, OVERFLOWED, RELEASED, RENEWED, REPLAYED, RESUMED, UNREADABLE
from tests.chaos.faults import flush_scripts, kill_when_cut_off
from tests.chaos.run import judge, plan, run


@pytest.mark.timeout(900)
def test_the_promises_hold_through_one_round_of_faults(tmp_path):
    found = run(tmp_path, 20_000, plan("cluster", 1, 1), 1, store="cluster")
    print(found)
    assert found.problems == []
    assert found.counts["jobs"] >= 20_000
    assert all(found.counts[kind] for kind in (UNREADABLE, MERGED, OVERFLOWED, RELEASED, RENEWED))
    assert all(
        found.counts[kind]
        for kind in (REPLAYED, RESUMED, "acquires", "limit_reached", "limit_cleared")
    )
    assert all(peak.judged for peak in found.peaks.values())


@pytest.mark.parametrize(
    ("sabotage", "problem"), [("limit", "was exceeded"), ("lease", "was lost"), ("ack", "was lost")]
)
def test_the_checker_notices_a_broken_product(tmp_path, sabotage, problem):
    found = run(tmp_path, 1500, [kill_when_cut_off], 1, sabotage=sabotage)
    assert any(problem in each for each in found.problems), found


def test_the_checker_notices_stale_permits_and_does_so_again_from_the_history(tmp_path):
    """Some jobs and blocks always dawdle, so this needs no luck with a fault or with the load."""
    found = run(tmp_path, 1500, [flush_scripts], 1, sabotage="stale")
    stale = [each for each in found.problems if "began on a stale permit" in each]
    assert any(each.startswith("job") for each in stale), found
    assert any(each.startswith("An acquire block") for each in stale), found
    assert str(judge(tmp_path)) == str(found)

"""One round of faults on a Cluster, and the same rig with the product broken on purpose."""

import pytest

from tests.chaos.checker import MERGED, OVERFLOWED, UNREADABLE
from tests.chaos.faults import kill_when_cut_off
from tests.chaos.run import plan, run


@pytest.mark.timeout(900)
def test_the_promises_hold_through_one_round_of_faults(tmp_path):
    found = run(tmp_path, 20_000, plan("cluster", 1, 1), 1, store="cluster")
    print(found)
    assert found.problems == []
    assert found.counts["jobs"] >= 20_000
    assert all(found.counts[kind] for kind in (UNREADABLE, MERGED, OVERFLOWED))
    assert all(found.counts[kind] for kind in ("acquires", "limit_reached", "limit_cleared"))
    assert all(peak.judged for peak in found.peaks.values())


@pytest.mark.parametrize(
    ("sabotage", "problem"), [("limit", "was exceeded"), ("lease", "was lost"), ("ack", "was lost")]
)
def test_the_checker_notices_a_broken_product(tmp_path, sabotage, problem):
    found = run(tmp_path, 1500, [kill_when_cut_off], 1, sabotage=sabotage)
    assert any(problem in each for each in found.problems), found

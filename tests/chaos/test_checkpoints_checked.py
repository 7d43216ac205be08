"""The checker holds a job to its checkpoints."""

import pytest

from tests.chaos.checker import RESUMED, check
from tests.chaos.test_checker import CRASH, fault, held, ran


def paged(start, first, last, **more):
    claimed, begins, ends = ran(start, start + 0.1, **more)
    begins.page, ends.page = first, last
    return [claimed, begins, ends]


@pytest.mark.parametrize(("resumed", "is_right"), [(0, False), (2, True), (3, False)])
def test_a_job_must_go_on_where_it_stopped(resumed, is_right):
    events = held() + paged(5, 0, 2, deferred=True) + paged(30, resumed, 4, worker=2)
    found = check(events, [])
    assert found.problems == ([] if is_right else ["a did not go on from its checkpoint"])
    assert found.counts[RESUMED] == (resumed > 0)
    assert check(events + fault(5.2, *CRASH), []).problems == []

"""The stories that `make test` has no time for."""

import pytest

from tests.store.test_stories import QUICK_SEEDS, check_story


@pytest.mark.parametrize("seed", range(QUICK_SEEDS, 20))
def test_the_invariants_hold_after_each_step(shared_redis, seed):
    check_story(shared_redis, seed)

"""The rest of the seeds that between them draw every pair of options."""

import pytest

from tests.promises.test_promises import QUICK_SEEDS, SEEDS, check_promises


@pytest.mark.parametrize("seed", SEEDS[QUICK_SEEDS:])
def test_every_promise_is_kept(shared_redis, seed):
    check_promises(shared_redis.url, seed)

"""Every scenario, plain and throttled, in each pool. The pool's two workers serve them all."""

import pytest

from tests.compat.scenarios import SCENARIOS
from tests.compat.sides import both_sides, compare


def in_pool(name, pool=None, options=()):
    class Pool:
        @pytest.fixture(scope="class")
        @classmethod
        def sides(cls, tmp_path_factory, shared_redis):
            folder = tmp_path_factory.mktemp(name)
            with both_sides(folder, shared_redis.url, pool or name, options) as made:
                yield made

        @pytest.mark.parametrize("scenario", [s for s, pools in SCENARIOS.items() if name in pools])
        def test_same_as_plain(self, sides, scenario):
            compare(sides, scenario)

    return Pool


TestPrefork = in_pool("prefork")
TestAutoscale = in_pool("autoscale", "prefork", ["--autoscale=3,0", "--max-tasks-per-child=3"])
TestThreads = in_pool("threads")
TestGevent = in_pool("gevent")
TestEventlet = in_pool("eventlet")
TestSolo = in_pool("solo")

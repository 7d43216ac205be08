from contextlib import closing

import pytest

from tests.docs.reader import Reader
from tests.docs.stand_in import StandIn


@pytest.fixture(scope="session")
def stand_ins():
    with closing(StandIn()) as first, closing(StandIn()) as second:
        yield first, second


@pytest.fixture
def provider(stand_ins):
    stand_ins[0].reset()
    return stand_ins[0]


@pytest.fixture
def second_host(stand_ins):
    stand_ins[1].reset()
    return stand_ins[1]


@pytest.fixture
def reader(tmp_path, shared_redis, stand_ins):
    with closing(Reader(tmp_path, shared_redis, *stand_ins)) as made:
        yield made


@pytest.fixture(scope="session")
def site(tmp_path_factory, shared_redis, stand_ins):
    """Two workers with every recipe's tasks. Limits carry over, so tests use different keys."""
    with closing(Reader(tmp_path_factory.mktemp("site"), shared_redis, *stand_ins)) as made:
        workers = {name: made.start_worker("proj", name, "-c2") for name in ("a@docs", "b@docs")}
        for name, worker in workers.items():
            worker.wait_until((made.folder / name).exists, "the worker was ready")
        yield made
        assert not any("Unexpected error" in worker.output for worker in workers.values())

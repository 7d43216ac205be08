"""A simulation runs to the end, also when a merged job comes back."""

import pytest
from celery import Celery

from throttle import Unique, throttled
from throttle.testing import Simulation


@pytest.mark.parametrize(("keep", "expiring", "left"), [("first", 1, 2), ("last", 2, 1)])
def test_a_repeat_runs_in_place_of_a_job_that_expired(keep, expiring, left):
    app = Celery(broker="memory://", set_as_current=False)

    @app.task(shared=False)
    @throttled("1/s", unique=Unique("record", keep=keep))
    def sync(record, version): ...

    with Simulation(app) as simulation:
        simulation.throttler.pause(sync, duration=5)
        for version in 1, 2:
            simulation.send(sync.s(7, version).set(expires=2 if version == expiring else None))
        simulation.run()
    assert [(start.at, start.args) for start in simulation.starts] == [(5, (7, left))]

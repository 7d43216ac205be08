from collections import Counter

from celery import Celery

from throttle import Batch, LeakyBucket, throttled
from throttle.testing import Simulation


def test_each_job_of_a_batch_has_a_start(shared_redis):
    app = Celery(set_as_current=False)

    @app.task(name="embed", shared=False)
    @throttled(LeakyBucket("1/s", margin=0), batch=Batch(100, within="2s"))
    def embed(text): ...

    with Simulation(app, url=shared_redis.url, slots=1) as simulation:
        for number in range(250):
            simulation.send(embed.s(number))
        simulation.run()
    assert [start.args for start in simulation.starts] == [(n,) for n in range(250)]
    assert Counter(start.at for start in simulation.starts) == {0: 100, 1: 100, 2: 50}

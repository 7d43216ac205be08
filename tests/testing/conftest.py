from types import SimpleNamespace

import pytest
from celery import Celery

from harness.processes import free_port
from throttle import throttled
from throttle.testing import Simulation


@pytest.fixture
def app():
    """Set up as an app's own tests often are. Nothing listens at its broker or backend."""
    nowhere = f"redis://127.0.0.1:{free_port()}"
    settings = SimpleNamespace(
        CELERY_BROKER_URL=nowhere,
        CELERY_RESULT_BACKEND=nowhere,
        CELERY_TASK_ALWAYS_EAGER=True,
        CELERY_TASK_SEND_SENT_EVENT=True,
        CELERY_THROTTLE_ENABLED=False,
        CELERY_THROTTLE_HOST="here",
    )
    made = Celery("proj", set_as_current=False)
    made.config_from_object(settings, namespace="CELERY")
    return made


@pytest.fixture
def task(app):
    def make(*rules, name="job", **options):
        def job(user=None, cost=1, plan=None):
            pytest.fail("A body ran.")

        job.__qualname__ = name
        body = throttled(*rules, **options)(job) if rules or options else job
        return app.task(name=name, shared=False)(body)

    return make


@pytest.fixture
def simulate(app, shared_redis):
    return lambda **options: Simulation(app, url=shared_redis.url, **options)

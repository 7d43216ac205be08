import json
import sys

import pytest
from celery.bin.celery import celery
from click.testing import CliRunner

from tests.support.project import Project

SHOP = """
    hourly = LeakyBucket("1/h", name="shared")

    @task
    @throttled(LeakyBucket("1/h", key="user"))
    def keyed(user, text=""):
        record("keyed")

    @task
    @throttled(hourly)
    def first():
        pass

    @task
    @throttled(hourly, Concurrency(3))
    def second():
        pass

    @task
    @throttled(
        TokenBucket("30000/min", burst=30000, name="billing.providers.acme." + "long" * 12),
        Concurrency(1, name="\\x1b]0;title\\x07[red]odd[/red]:smile:"),
    )
    def wide():
        pass
"""


class Terminal:
    """Runs `celery -A <project> throttle ...` in this process, at 80 columns."""

    def __init__(self, project):
        self.project = project

    def __call__(self, *arguments, code=0, input=None, env=None, before=()):
        result = CliRunner().invoke(
            celery,
            ["-A", self.project.name, *before, "throttle", *arguments],
            input=input,
            env={"COLUMNS": "80", "LINES": "40", "FORCE_COLOR": None, **(env or {})},
            color=True,  # Or click would strip some escape codes, as it does not for a terminal.
            catch_exceptions=False,
        )
        assert result.exit_code == code, result.output
        return result.output

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code))

    def error(self, *arguments, **options):
        """Return the one line of a command that fails."""
        [line] = self(*arguments, code=1, **options).splitlines()
        assert line.startswith("Error: ")
        return line

    def command(self, *arguments):
        return [sys.executable, "-m", "celery", "-A", self.project.name, "throttle", *arguments]


@pytest.fixture
def cli(project):
    return Terminal(project)


@pytest.fixture(scope="session")
def running_shop(tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp("shop"), shared_redis.url)
    try:
        project.define(SHOP)
        project.worker(pool="threads")
        yield project
    finally:
        project.close()


@pytest.fixture
def shop(running_shop):
    """A terminal on a project with a live worker, and no backlog, pause or override."""
    running_shop.app.set_current()
    yield Terminal(running_shop)
    throttler = running_shop.throttler
    for status in throttler.status():
        throttler.purge(status.name)
        throttler.clear_override(status.name, keys=True)
        for target in (status.name, *status.tasks):
            throttler.resume(target, keys=True)


@pytest.fixture
def hold(shop):
    """Hold a job of `keyed` for each user, under a pause. Return their results."""

    def send(*users):
        project = shop.project
        project.throttler.pause("keyed")
        results = [project.module.keyed.delay(user) for user in users]
        project.wait_held("keyed", len(users))
        return results

    return send

import time

import pytest
from celery.backends.cache import CacheBackend

from harness.processes import free_port
from throttle.cli import server_checks as checks
from throttle.store.admin.reports import catalogue
from throttle.store.connection.script import Store

SEND = """
    @task
    @throttled("5/s")
    def send():
        pass
"""


def problems(cli, code=0):
    found = [each for each in cli.json("check", code=code) if each["level"] != "ok"]
    assert all(each["fix"] for each in found)
    return [(each["name"], each["level"]) for each in found]


def test_the_stores_configuration(project, cli, own_redis):
    project.define(SEND, throttle_url=own_redis.url)
    configure = own_redis.client.config_set
    assert cli("check").endswith("0 faults, 0 warnings.\n")
    configure("maxmemory-policy", "volatile-lru")
    assert problems(cli) == []
    configure("maxmemory-policy", "allkeys-lru")
    assert problems(cli) == [("eviction", "warning")]
    configure("maxmemory", "1gb")
    assert problems(cli, code=1) == [("eviction", "fault")]
    assert "Fix: Set maxmemory-policy to noeviction" in cli("check", code=1)
    configure("maxmemory-policy", "noeviction")
    configure("appendonly", "no")
    assert problems(cli) == [("persistence", "warning")]
    configure("maxmemory", "1")
    assert ("memory", "fault") in problems(cli, code=1)
    configure("maxmemory", "0")
    own_redis.client.execute_command("ACL", "SETUSER", "default", "-info")
    assert problems(cli) == [("store", "warning")]


def test_a_store_that_is_down_is_a_fault_only_if_it_is_needed(project, cli):
    project.define(SEND, throttle_url=f"redis://:hunter2@127.0.0.1:{free_port()}/0")
    assert problems(cli, code=1) == [("store", "fault")]
    assert "hunter2" not in cli("check", code=1)
    project.define(SEND, throttle_enabled=False)
    assert problems(cli) == [("settings", "warning"), ("store", "warning")]
    project.define("", throttle_enabled=True)
    assert problems(cli) == [("declarations", "warning"), ("store", "warning")]


@pytest.mark.parametrize(
    ("info", "level"),
    [
        ({"redis_version": "6.2.14"}, "fault"),
        ({"redis_version": "7.0.0"}, "ok"),
        ({"redis_version": "10.1.0"}, "ok"),
        ({"redis_version": "7.2.4", "valkey_version": "9.0.0"}, "ok"),
    ],
)
def test_the_stores_version(info, level):
    assert checks.version(info, "host:6379/0").level == level


def test_a_clock_that_stepped_back(project, cli):
    project.define(SEND)
    settings = project.throttler._connection.settings
    catalogue(Store(settings.address, settings.prefix, clock=lambda: time.time() + 3600))
    assert ("clock", "fault") in problems(cli, code=1)


def test_settings(project, cli):
    project.define(SEND, throttle_leese=5)
    assert "Did you mean throttle_lease?" in cli("check")
    project.define(SEND, throttle_lease="soon")
    assert problems(cli, code=1) == [("settings", "warning"), ("settings", "fault")]


def test_declarations(project, cli, monkeypatch):
    (project.folder / "bad_rate.py").write_text("import throttle\nthrottle.LeakyBucket('1,5/s')")
    monkeypatch.syspath_prepend(project.folder)
    project.define(SEND, include=["bad_rate"])
    assert problems(cli, code=1) == [("declarations", "fault")]
    assert "'1,5/s' is not a rate" in cli.error("status")


def test_results_that_expire_before_the_backlog_drains_and_a_pause_with_no_end(
    shop, hold, monkeypatch
):
    hold(*["a"] * 30)  # At one an hour, and results last a day.
    assert ("pauses", "warning") in problems(shop)
    shop("resume", "keyed")
    assert ("results", "warning") not in problems(shop)
    app = shop.project.app
    monkeypatch.setattr(type(app), "backend", CacheBackend(app, backend="memory"))
    assert ("results", "warning") in problems(shop)
    assert ("pauses", "warning") not in problems(shop)
    shop("purge", "keyed", "--force")
    assert ("results", "warning") not in problems(shop)

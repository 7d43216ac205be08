"""The commands, on a store that an earlier release has left."""

import pytest

from harness.processes import wait_for
from tests.store.formats.write import SOURCE
from tests.store.test_formats import restore
from throttle.cli.reading import COMMANDS

ARGUMENTS = {"jobs": ["mail"], "keys": ["mail"], "explain": ["mail1"], "forecast": ["mail"]}


@pytest.fixture
def contents(project):
    project.define(SOURCE)
    store = project.throttler._connection.store
    restore(store, 1)
    # The old worker's lease is 2 s, and counts from when Redis started.
    wait_for(lambda: store.client.info()["uptime_in_seconds"] > 2, "that lease to end")
    return lambda: {x: store.client.dump(x) for x in store.client.scan_iter(f"{store.prefix}*")}


@pytest.mark.parametrize("name", [each.name for each in COMMANDS if each.name != "top"])
def test_a_command_that_only_reads_says_so_and_changes_nothing(cli, contents, name):
    before = contents()
    said = cli(name, *ARGUMENTS.get(name, []), code=1)
    assert "`celery throttle migrate`" in " ".join(said.split())
    assert contents() == before


def test_a_worker_may_still_be_live_just_after_redis_has_restarted(cli, contents, project):
    store = project.throttler._connection.store
    [worker] = store.client.zrange(f"{store.prefix}holders", 0, -1)
    store.client.hset(f"{store.prefix}holder:{worker.decode()}", "term", 86400 * 10**6)
    assert "(1 worker), so it cannot be migrated yet" in cli.error("migrate")


def test_migrate_and_its_dry_run(cli, contents):
    before, what = contents(), "the main store to format 2, with 6 held jobs.\n"
    assert cli("migrate", "--dry-run") == f"Would migrate {what}"
    assert contents() == before
    assert cli("migrate") == f"Migrated {what}"
    assert cli("migrate") == cli("migrate", "--dry-run") == "The store is up to date.\n"


@pytest.mark.parametrize("command", ["pause mail", "cancel mail1", "purge mail -f", "requeue mail"])
def test_a_command_that_writes_migrates_first(cli, contents, command):
    cli(*command.split())
    assert cli("migrate") == "The store is up to date.\n"

"""What any released format stored opens whole, and drains."""

import json
from pathlib import Path

import pytest

from tests.store.formats.write import EPOCH, SOURCE, use_clock
from throttle import RateLimited, StoreUnavailable
from throttle.store.connection.script import FORMAT

FIXTURES = Path(__file__).parent / "formats"


def restore(store, version):
    def raw(text):
        return text.encode("latin-1")

    writers = {
        "string": lambda key, value: store.client.set(key, raw(value)),
        "hash": lambda key, value: store.client.hset(
            key, mapping={raw(k): raw(v) for k, v in value}
        ),
        "set": lambda key, value: store.client.sadd(key, *map(raw, value)),
        "list": lambda key, value: store.client.rpush(key, *map(raw, value)),
        "zset": lambda key, value: store.client.zadd(key, {raw(k): v for k, v in value}),
    }
    for row in (FIXTURES / f"{version}.jsonl").read_text().splitlines():
        key, kind, value = json.loads(row)
        writers[kind](store.prefix + key, value)


@pytest.mark.parametrize("version", sorted(each.stem for each in FIXTURES.glob("*.jsonl")))
def test_a_stored_format_opens_and_drains(project, version):
    proj = project.define(SOURCE)
    throttler = project.throttler
    restore(use_clock(project, EPOCH + 3), version)
    throttler.migrate()

    [mail] = throttler.status("mail")
    # A migration ends the dead worker's lease. Without one, that is left to the next worker.
    assert (mail.held, mail.running) == ((7, 0) if int(version) < FORMAT else (6, 1))
    assert (mail.limit, mail.declared_limit) == ("2/h", "1/h")
    assert [pause.key for pause in mail.pauses] == ["paused"]
    assert throttler.jobs("mail")[-1].keys == {"mail": ("é", None)}
    for rule in proj.bucket, proj.log, proj.window, proj.daily:
        with pytest.raises(RateLimited), throttler.acquire(rule, arguments={"cost": 9}):
            pass
        with throttler.acquire(rule, arguments={"cost": 8.5}):
            pass

    del throttler._connection.store  # From here on, the real clock.
    throttler.override("mail", "100/s")
    names = *(f"mail{n}" for n in range(5)), "delayed"
    for name in (*names, "revoked"):  # Every fixture has the same task ids.
        project.app.AsyncResult(name).forget()
    project.worker()
    results = [project.app.AsyncResult(name) for name in names]
    assert [result.get(timeout=90) for result in results] == [0, 1, 2, 3, 4, 6]
    assert (project.app.AsyncResult("revoked").state, project.held("mail")) == ("REVOKED", 1)
    throttler.resume("mail", key="paused")
    assert sorted(each.n for each in project.wait_records(7)) == list(range(7))


@pytest.mark.parametrize("mark", ["2.1", "3", "three"])
@pytest.mark.parametrize("field", ["repair", "rebuild", "clock"])
def test_a_newer_format_is_refused_before_anything_is_read(world, mark, field):
    meta = f"{world.store.prefix}meta"
    world.store.client.hset(meta, mapping={"format": mark, field: "?"})
    before = world.store.client.hgetall(meta)
    for attempt in (
        world.throttler.status,
        world.throttler.migrate,
        lambda: world.poll(world.worker),
    ):
        with pytest.raises(StoreUnavailable, match=f"format version {mark}, .*Upgrade"):
            attempt()
    assert world.store.client.hgetall(meta) == before

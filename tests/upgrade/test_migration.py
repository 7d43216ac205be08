"""A store that a release's own code wrote opens whole, and goes on as that release would have."""

from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest

from harness import release
from harness.release import COMMITS, LAST
from tests.store.conftest import fresh_redis  # noqa: F401
from tests.store.sabotage import sabotaged  # noqa: F401
from tests.support.world import Worker, World
from tests.upgrade import scenario
from tests.upgrade.scenario import DIES_AT, RETURNS_AT, copy, play, replace
from throttle import StoreUnavailable

# An old release gives a dead worker one more lease, and `adapt` has changed its pace.
AT_OTHER_TIMES = {"long", "learnt"}


@pytest.fixture(scope="module")
def written_by(shared_redis):
    @cache
    def write(commit):
        process = stack.enter_context(release.interpreter(commit))
        stored, repairing, outcome = process.submit(scenario.record, shared_redis.url).result()
        return SimpleNamespace(process=process, stored=stored, repairing=repairing, outcome=outcome)

    with ExitStack() as stack:
        yield write


def open_copy(url, stored, at=RETURNS_AT):
    world = World(url)
    world.stop(world.worker)
    world.run(at)
    replace(world.store, stored)
    return world


def contents(world):
    return {name: value for name, (_, value) in copy(world.store).items()}


def assert_same(outcome, world, expected):
    for task, starts in expected["starts"].items():
        ids, times = zip(*outcome["starts"][task], strict=True)
        assert ids == tuple(each for each, _ in starts), task
        if task not in AT_OTHER_TIMES:
            assert times == pytest.approx([time for _, time in starts], abs=0.1), task
    for each in (outcome, expected):
        each["status"].pop("learnt", None)
    assert outcome | {"starts": set(outcome["starts"])} == expected | {
        "starts": set(expected["starts"])
    }
    assert (world.faults(), world.notices) == ([], [])
    assert not [key for key in world.stored_keys() if key.startswith("before:")]


@pytest.mark.parametrize("commit", COMMITS)
def test_the_first_new_worker_goes_on_where_the_release_stopped(shared_redis, written_by, commit):
    old = written_by(commit)
    _, outcome, world = play(
        shared_redis.url, commit == LAST, lambda x: replace(x.store, old.stored)
    )
    assert_same(outcome, world, old.outcome)


@pytest.mark.parametrize("commit", COMMITS)
def test_after_each_step_old_code_and_readers_are_refused(shared_redis, written_by, commit):
    """A step is one call and its caller keeps nothing, so this is a kill after each."""
    old = written_by(commit)

    def step_by_step(world):
        replace(world.store, old.stored)
        steps = 0
        while True:
            before = contents(world)
            with pytest.raises(StoreUnavailable, match="celery throttle migrate"):
                world.throttler.status()
            assert "Would migrate the main store" in world.throttler.migrate(dry_run=True)[0]
            assert contents(world) == before
            state, steps = world.store.call("migrate", {"advance": True})[0]["state"], steps + 1
            refusal = old.process.submit(scenario.try_to_read, shared_redis.url, world.store.prefix)
            assert "format version 2.0" in refusal.result()
            if state == "current":
                return steps

    steps, outcome, world = play(shared_redis.url, commit == LAST, step_by_step)
    assert steps > 10
    assert_same(outcome, world, old.outcome)


@pytest.mark.timeout(600)
def test_each_command_of_a_migration_may_fail(fresh_redis, written_by, request):  # noqa: F811
    world = open_copy(fresh_redis.url, written_by(LAST).stored)
    tries = request.getfixturevalue("sabotaged")
    world.throttler.migrate()
    assert tries["migrate"] > 10
    assert world.faults() == []


def test_a_store_left_at_any_step_of_a_repair_opens(shared_redis, written_by):
    old = written_by(LAST)

    def held(world):
        world.throttler.migrate()
        assert world.faults() == []
        return scenario.describe(world)

    expected = held(open_copy(shared_redis.url, old.stored))
    assert len(old.repairing) > 6
    for stored in old.repairing:
        world = open_copy(shared_redis.url, stored)
        world.store.call("migrate", {"advance": True})
        refusal = old.process.submit(scenario.try_to_read, shared_redis.url, world.store.prefix)
        assert "format version 2.0" in refusal.result()
        assert held(world) == expected

    middle = old.repairing[len(old.repairing) // 2]
    _, outcome, _ = play(shared_redis.url, True, lambda x: replace(x.store, middle))
    assert outcome["status at the end"] == old.outcome["status at the end"]


@pytest.mark.parametrize("commit", COMMITS)
def test_nothing_changes_while_an_old_worker_is_live(shared_redis, written_by, commit):
    world = open_copy(shared_redis.url, written_by(commit).stored, at=DIES_AT + 1)
    before, rule = contents(world), scenario.bounded()
    attempts = [
        world.throttler.migrate,
        lambda: world.add(Worker()),
        lambda: world.allows(rule),
        lambda: world.throttler.pause("steered"),
    ]
    for attempt in attempts:
        with pytest.raises(StoreUnavailable, match=r"earlier release.*\(1 worker\)"):
            attempt()
    assert "cannot be migrated yet" in world.throttler.migrate(dry_run=True)[1]
    assert contents(world) == before


def test_a_worker_is_live_while_it_cannot_renew_in_a_repair(shared_redis, written_by):
    stored = written_by(LAST).repairing[0]
    world = open_copy(shared_redis.url, stored)
    world.store.client.hset(f"{world.store.prefix}meta", "clock", (world.epoch + 99) * 10**6)
    with pytest.raises(StoreUnavailable, match="1 worker"):
        world.throttler.migrate()


@pytest.mark.parametrize("writer", ["acquire", "control"])
def test_whoever_needs_to_write_migrates(shared_redis, written_by, writer):
    world = open_copy(shared_redis.url, written_by(LAST).stored)
    if writer == "acquire":
        assert world.allows(scenario.bounded())
    else:
        world.throttler.pause("turns")
    assert world.status("turns").held == 57
    assert world.throttler.migrate() == []


@pytest.mark.parametrize("commit", COMMITS)
def test_limiters_lose_their_ttls_and_still_go_when_idle(shared_redis, written_by, commit):
    def ttls():
        found = copy(world.store).items()
        return [ttl for name, (ttl, _) in found if ":limiter:" in name or ":log:" in name]

    world = open_copy(shared_redis.url, written_by(commit).stored)
    assert any(ttls())
    count = len(ttls())
    world.throttler.migrate()
    assert ttls() == [0] * count
    for rule in world.throttler.status():
        world.throttler.purge(rule.name)
    world.run(3 * 86400)
    world.add(Worker(lease=30))
    world.run(100)
    assert len(ttls()) <= 2  # The dead worker's jobs have come back.


def test_producers_keep_their_places_until_these_lapse(shared_redis, written_by):
    stored = written_by(LAST).process.submit(scenario.record_places, shared_redis.url).result()
    world = open_copy(shared_redis.url, stored, at=1000)
    world.add(Worker())
    world.task("send", scenario.bounded())
    assert world.send("send").discard.reason == "refused"
    assert world.send("send", place="first").discard is None
    world.control("pause", "send")
    world.run(2599)
    assert world.send("send").discard.reason == "refused"
    world.run(2)
    assert world.send("send").discard is None
    assert world.faults() == []

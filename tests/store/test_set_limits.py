"""`set_limit`: a key's own limit, as an application's data."""

import pytest
from celery import Celery
from click.testing import CliRunner

from tests.support.world import Worker
from throttle import (
    Concurrency,
    FixedWindow,
    Host,
    InvalidRule,
    LeakyBucket,
    SlidingLog,
    Throttler,
    TokenBucket,
)
from throttle.cli import steering
from throttle.client.operator import Operator
from throttle.store.admin import integrity


def plan(rate="1/min", kind=LeakyBucket, key="user", **options):
    return kind(rate, key=key, margin=0, **options)


def operator_of(world):
    return Operator(world.throttler._connection.app, world.throttler._connection)


def limit_of(world, key="ann", target="sync"):
    status = operator_of(world).key_status(target, key)
    return status.limit, status.limit_source


def starts_in_a_second(world):
    world.run(100)
    world.send("sync", 30, user="ann")
    started = 1 + len(world.run(0.95))
    world.run(60)
    return started


def fill(world, name, count):
    """As `set_limit` stores them, without its round trips."""
    world.control("set_limit", name, "5/s", key="u0")
    key = f"{world.store.prefix}set_limits:{name}"
    [entry] = world.store.client.zrange(key, 0, -1)
    world.store.client.zadd(key, {b"u%d%s" % (n, entry[2:]): 0 for n in range(count)})


def test_it_speeds_up_held_jobs_and_outlasts_overrides_deploys_and_resets(world):
    world.task("sync", plan())
    world.send("sync", 5, user="bob")
    job = world.send("sync", 101, user="ann")
    world.control("set_limit", "sync", "10/s", key="ann")
    found = world.throttler.explain(job.id)
    assert (found.limit, found.limit_source, found.starts_in) == ("10/s", "set", pytest.approx(10))
    limits = world.status("sync").key_limits
    assert (limits.lowest, limits.highest, limits.sources) == ("1/min", "10/s", ["set"])
    assert len(world.run(10)) == 100

    world.control("override", "sync", "2/s")
    assert starts_in_a_second(world) == 2
    assert operator_of(world).key_status("sync", "ann").set_limit == "10/s"
    for step in (
        lambda: world.control("clear_override", "sync", keys=True),
        lambda: world.task("sync", plan("2/min")),
        lambda: world.task("sync", plan("2/h")),
        lambda: world.task("sync", plan("2/h", name="plan")),
        lambda: world.control("reset", "sync"),
        lambda: integrity.repair(world.store),
        lambda: world.run(40 * 86400),
    ):
        step()
        assert (starts_in_a_second(world), limit_of(world)) == (10, ("10/s", "set"))
    assert world.status("plan").set_limits == 1

    world.control("set_limit", "sync", None, key="ann")
    assert limit_of(world) == ("2/h", "declared")
    assert (world.faults(), world.leftovers()) == ([], [])


def test_taking_away_the_last_one_speeds_up_held_jobs(world):
    world.task("sync", plan("10/s"))
    world.control("set_limit", "sync", "1/h", key="ann")
    world.send("sync", 11, user="ann")
    world.control("set_limit", "sync", None, key="ann")
    assert len(world.run(1)) == 10


def test_it_holds_for_callers(world):
    rule = plan("1/min", SlidingLog, name="api")
    world.control("set_limit", rule, "3/min", key="ann")
    assert [world.allows(rule, user="ann") for _ in range(4)] == [True, True, True, False]


def test_it_gives_a_machine_more_room_at_once(make_world):
    world = make_world(Worker(host="big"))
    world.task("sync", Concurrency(1, key=Host(), name="machine"))
    world.send("sync", 9, duration=100)
    world.control("set_limit", "machine", 4, key="big")
    assert len(world.run(0.01)) == 3


def test_a_job_that_it_has_no_room_for_waits_aside(world):
    world.task("sync", plan("1/s", TokenBucket, burst=10, cost="cost"))
    world.control("set_limit", "sync", "1/s", key="ann", burst=2)
    costly, cheap = world.send("sync", user="ann", cost=5), world.send("sync", user="ann")
    assert (world.throttler.explain(costly.id).reason, cheap.starts) == ("too costly", [0])
    assert world.throttler.forecast("sync").reason == "too costly"
    world.control("set_limit", "sync", ("1/s", 50), key="ann")
    larger = world.send("sync", user="ann", cost=40)
    world.run(60)
    assert (len(costly.starts), len(larger.starts)) == (1, 1)


@pytest.mark.parametrize(
    ("new", "given", "limit"),
    [
        (plan("1/s", TokenBucket, burst=7), "5/s", "5/s, burst 7"),
        (plan("1/s", TokenBucket, burst=7), "5/s, burst 20", "5/s, burst 20"),
        (plan("1/s", SlidingLog), "5/s", "5/s"),
        (plan("1/min", FixedWindow), "5/s", "300/min"),
        (Concurrency(1, key="user"), "unlimited", "unlimited"),
        (plan("1/s", key=lambda user: user), "5/s", "5/s"),
    ],
    ids=str,
)
def test_it_passes_to_a_successor_of_another_form(world, new, given, limit):
    world.task("sync", plan("1/s", TokenBucket, burst=3))
    world.control("set_limit", "sync", given, key="ann")
    world.task("sync", new)
    assert limit_of(world) == (limit, "set")


def test_old_and_new_code_may_both_set_limits_around_a_rename_and_its_rollback(world):
    old, new = plan(name="old"), plan(name="new")
    world.task("sync", old)
    fill(world, "old", 450)
    world.run(1)
    world.control("set_limit", new, "6/s", key="u1")
    world.task("sync", new)
    world.control("set_limit", old, "7/s", key="u2")
    world.control("set_limit", old, None, key="u3")
    for name in ("new", "old"):
        limits = [limit_of(world, f"u{n}")[0] for n in (1, 2, 3, 449)]
        assert (limits, world.status(name).set_limits) == (["6/s", "7/s", "1/min", "5/s"], 449)
        assert [x for x in world.stored_keys() if "set_limits" in x] == [f"set_limits:{name}"]
        world.task("sync", old)


def test_an_operator_who_gives_a_replaced_name_is_told_the_new_one(world, monkeypatch):
    operator = operator_of(world)
    monkeypatch.setattr(steering, "open_operator", lambda: operator)
    world.task("sync", plan(name="old"))
    fill(world, "old", 1)
    world.send("sync", user="ann")
    world.send("sync", user="ann")
    world.run(1)
    world.task("sync", plan(name="new"))
    for control in ("pause", "override"):
        assert "replaced old with new" in operator.warnings(control, "old")[0]
    assert operator.warnings("pause", "new") == []
    said = CliRunner().invoke(steering.set_limit, ["old", "5/s", "--key", "ann"]).output
    assert said == "The limit for key ann of new is now 5/s, set for this key.\n"

    world.task("sync", plan(name="old"))
    assert operator.warnings("pause", "old") == []


def test_a_rule_that_callers_still_use_keeps_its_limits(world):
    old = plan(name="old")
    world.task("sync", old)
    fill(world, "old", 250)
    assert world.allows(old)
    world.task("sync", plan(name="new"))
    assert [world.status(name).set_limits for name in ("old", "new")] == [250, 250]
    assert operator_of(world).warnings("pause", "old") == []


def test_one_can_be_taken_away_from_a_rule_that_has_lost_its_key(world):
    world.task("sync", plan(name="plan"))
    world.control("set_limit", "plan", "5/s", key="ann")
    world.task("sync", plan(name="plan", key=None))
    world.control("set_limit", "plan", None, key="ann")
    assert world.leftovers() == []


def test_keys_pages_through_them_among_the_others(world):
    world.task("sync", plan(name="plan", limits={"u1a": "2/s"}))
    fill(world, "plan", 700)
    world.send("sync", 2, user="u1b")
    listed = []
    while page := world.throttler.keys("plan", after=listed[-1] if listed else None, limit=300):
        listed += page
    assert sorted(x.key for x in listed) == sorted(["u1a", "u1b", *(f"u{n}" for n in range(700))])
    assert {x.key for x in world.throttler.keys("plan", match="u69")} == {
        "u69",
        *(f"u69{n}" for n in range(10)),
    }


def test_claims_and_pages_run_as_many_commands_with_100_000_as_with_100(make_world):
    def commands(count):
        world = make_world()
        world.task("sync", plan(name="plan"))
        fill(world, "plan", count)
        world.send("sync", 20, user="u7")
        world.store.client.config_resetstat()
        assert len(world.run(2)) == 10
        assert len(world.throttler.keys("plan", after="u3", limit=20)) == 20
        stats = world.store.client.info("commandstats")
        world.store.client.unlink(f"{world.store.prefix}set_limits:plan")
        return {name: each["calls"] for name, each in stats.items()}

    assert commands(100_000) == commands(100)


def test_only_an_operators_are_recorded_as_changes(world):
    world.task("sync", plan())
    world.control("set_limit", "sync", "5/s", key="ann")
    operator_of(world).set_limit("sync", "unlimited", key="ann")
    [change] = world.throttler.changes()
    assert (change.action, change.key, change.detail) == (
        "set-limit",
        "ann",
        "from 5/s to unlimited",
    )


def test_hidden_keys_stay_hidden(world):
    world.task("sync", plan(show_keys=False))
    world.control("set_limit", "sync", "5/s", key="secret")
    [status] = world.throttler.keys("sync")
    assert status.key.startswith("hidden:")
    world.control("set_limit", "sync", None, key=status.key)
    assert world.throttler.keys("sync") == []


@pytest.mark.parametrize(
    ("target", "limit", "options", "message"),
    [
        ("plan", "fast", {}, "not a rate"),
        ("plan", "5/s", {"burst": 2}, "in reserve"),
        ("plan", None, {"burst": 9}, "needs a rate"),
        ("plan", "5/s", {"key": b"ann"}, "not a key"),
        ("total", "5/s", {}, "has no key.* Override the whole rule"),
    ],
)
def test_a_bad_one_changes_nothing(world, target, limit, options, message):
    rule = plan("1/s", TokenBucket, burst=5, reserve=2, name="plan")
    world.task("sync", rule, LeakyBucket("9/s", name="total"))
    world.control("set_limit", "plan", "3/s", key="ann")
    world.send("sync", 9, user="ann")
    with pytest.raises(InvalidRule, match=message):
        world.throttler.set_limit(target, limit, **{"key": "ann", **options})
    assert limit_of(world) == ("3/s, burst 5", "set")


def test_it_needs_no_store_while_throttling_is_off():
    app = Celery(broker="memory://", set_as_current=False)
    app.conf.throttle_enabled = False
    assert Throttler(app).set_limit("plan", "5/s", key="ann") is None

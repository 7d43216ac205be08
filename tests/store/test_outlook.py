"""What a status says of a backlog in the cases that bring someone to look."""

import random

import pytest

from tests.support.world import Worker, make_plan
from throttle import AnyOf, Concurrency, Host, LeakyBucket, TokenBucket, Unique
from throttle.forecast import estimate, flows, rivals
from throttle.forecast.flows import users_of
from throttle.forecast.run_times import usual_run_time
from throttle.store.poll import Pause


def near(seconds, share=0.05):
    return pytest.approx(seconds, rel=share)


def left(world, task):
    """Run to the end, and return how long it took for the task's last job to start."""
    now = world.now
    world.run(1e5)
    return world.times(task)[-1] - now


def feed(world, jobs, every, seconds, **fields):
    for _ in range(round(seconds / every)):
        world.send("t", jobs, **fields)
        world.run(every)


@pytest.mark.parametrize(
    ("jobs", "every", "seconds"), [(3, 0.2, 4), (3, 0.2, 14), (75, 5, 18), (300, 20, 59)]
)
def test_a_backlog_that_grows(world, jobs, every, seconds):
    world.task("t", LeakyBucket("10/s", margin=0))
    feed(world, jobs, every, seconds)
    status = world.status("t")
    assert (status.growth, status.time_to_drain) == (near(5), near(status.held / 10))
    world.run(every + 2)
    assert world.status("t").growth == 0


def test_a_burst_is_no_growth_nor_is_a_trickle_behind_it(world):
    world.task("t", LeakyBucket("10/s"))
    feed(world, 1, 1, 3)
    world.send("t", 200)
    world.run(3)
    seen = []
    for _ in range(12):
        seen.append(world.status("t").growth)
        feed(world, 5, 1, 1)
    assert seen == [0] * 12


@pytest.mark.parametrize(
    ("rule", "options"), [({"max_waiting": 20}, {}), ({}, {"unique": Unique("user")})]
)
def test_jobs_that_are_refused_or_merged_are_no_growth(world, rule, options):
    world.task("t", LeakyBucket("1/s", **rule), **options)
    feed(world, 15, 1, 15, refusable=True, may_merge=True)
    world.send("t", refusable=True, may_merge=True)
    status = world.status("t")
    assert (status.rate_in, status.held > 0, status.growth) == (15, True, 0)


@pytest.mark.parametrize(("before", "after"), [((400, 0.02), (75, 2)), ((4, 2), (3000, 0.02))])
def test_run_times_are_the_recent_ones(world, before, after):
    world.task("t", Concurrency(1))
    world.send("t", before[0], duration=before[1])
    world.send("t", after[0], duration=after[1])
    world.run(30 if after[1] > 1 else 8.3)
    status = world.status("t")
    assert status.time_to_drain == near(status.held * after[1])


def test_uneven_run_times_are_not_taken_for_a_change():
    dice = random.Random(1)
    samples = [[dice.expovariate(1) for _ in range(45)] for _ in range(300)]
    assert sum(usual_run_time(each, 1) == 1 for each in samples) >= 285


@pytest.mark.parametrize("scarce", ["slots", "permits"])
def test_long_jobs_are_not_hidden_by_instant_ones(make_world, scarce):
    world = make_world(Worker(slots=3 if scarce == "slots" else 99))
    shared = [Concurrency(3, name="db")] * (scarce == "permits")
    world.task("long", LeakyBucket("1/s", name="long-rate"), *shared)
    world.task("quick", LeakyBucket("1/s", name="quick-rate"), *shared)
    world.send("long", 87, duration=2)
    world.send("quick", 500)
    world.run(2.5)
    said = world.throttler.forecast("long-rate", limit="5/s")
    assert (said.jobs, said.rule) == (84, "db" if shared else None)
    world.control("override", "long-rate", "5/s")
    assert said.ends_in == near(left(world, "long")) == near(56)


def test_tasks_that_have_only_one_rule_in_common_have_their_own_run_times(world):
    for task, duration in (("long", 2), ("quick", 0.1)):
        world.task(task, Concurrency(2, name="db"))
        world.send(task, 100 if task == "long" else 20, duration=duration)
    world.run(10)
    assert world.status("db").time_to_drain == near(left(world, "long"))


@pytest.mark.parametrize(
    ("control", "arguments", "reason"),
    [
        ("pause", ["r"], "paused"),
        ("pause", ["t"], "paused"),
        ("override", ["r", "1/s, burst 0.5"], "too costly"),
    ],
)
def test_a_key_that_is_stuck_is_named_apart(world, control, arguments, reason):
    world.task("t", TokenBucket("1/s", burst=1, key="user", name="r", margin=0), "100/s")
    world.control(control, *arguments, key="acme")
    world.send("t", 7, user="acme")
    world.send_each("t", [{"user": number % 60} for number in range(300)])
    world.run(0)
    said = world.throttler.forecast("t")
    for each in (said, *world.throttler.status("t")):
        named = [(x.rule, x.key, x.held, x.reason) for x in each.stuck_keys]
        assert (each.stuck, named) == (7, [("r", "acme", 7, reason)])
    assert world.throttler.forecast("r", key="acme").reason == reason
    assert world.status("r").time_to_drain == said.ends_in == near(left(world, "t"), 0.15)
    assert (world.status("r").drain_reason, world.status("r").stuck) == (reason, 0)


def test_a_hidden_key_that_is_stuck_stays_hidden(world):
    world.task("t", LeakyBucket("1/s", key="user", name="r", show_keys=False))
    world.control("pause", "r", key="acme")
    world.send_each("t", [{"user": user} for user in ("acme", "other", "other")])
    [stuck] = world.status("r").stuck_keys
    assert stuck.key == world.status("r").pauses[0].key != "acme"


def test_no_key_is_named_while_all_are_paused(world):
    world.task("t", LeakyBucket("1/s", key="user", name="r"))
    world.control("pause", "r", key="acme")
    world.control("pause", "t")
    world.send_each("t", [{"user": "acme"}, {"user": "other"}])
    assert (world.status("r").drain_reason, world.status("r").stuck_keys) == ("paused", [])


@pytest.mark.parametrize(
    ("rule", "slots", "control", "options"),
    [
        (Concurrency(2, key=Host(), name="r"), 99, ["pause", "r"], {}),
        (Concurrency(2, key=Host(), name="r"), 99, ["pause", "t"], {"duration": 30}),
        (Concurrency(2, key=Host(), name="r"), 99, ["override", "r", 12], {}),
        (Concurrency(9, key=Host(), name="r"), 2, ["pause", "r"], {}),
        (Concurrency(2, key=Host(), name="r"), 4, ["override", "r", 12], {}),
    ],
)
def test_one_machine_is_paused_or_overridden(make_world, rule, slots, control, options):
    world = make_world(*(Worker(host=host, slots=slots) for host in "ab"))
    world.task("t", rule)
    world.send("t", 300, duration=2)
    world.run(2.5)
    world.control(*control, key="a", **options)
    assert world.status("r").time_to_drain == near(left(world, "t"), 0.07)


def test_many_machines_and_none_that_may_work(make_world):
    world = make_world(*(Worker(host=f"h{number}") for number in range(9)))
    world.task("t", LeakyBucket("1/s", key=Host(), name="r", margin=0))
    for number in range(9):
        world.control("override", "r", f"{10 + 4 * number}/min", key=f"h{number}")
        world.control("pause", "r", key=f"h{number}")
    world.send("t", 200)
    assert world.status("r").drain_reason == "paused"
    world.control("resume", "r", keys=True)
    assert world.status("r").time_to_drain == near(left(world, "t"), 0.1)


def test_a_job_chooses_both_a_machine_and_a_pools_key(make_world):
    world = make_world(*(Worker(host=host) for host in "ab"))
    pooled = LeakyBucket("2/s", key=AnyOf("us", "eu", "ap"), name="pool", margin=0)
    world.task("t", pooled, LeakyBucket("3/s", key=Host(), name="r", margin=0))
    world.control("pause", "pool", key="eu")
    world.control("pause", "r", key="a", duration=20)
    world.send("t", 200)
    assert world.throttler.forecast("pool", key="us").jobs == world.status("r").held
    assert world.status("r").time_to_drain == near(left(world, "t"), 0.15)


def refuse(world, user):
    """The downstream answers each job of this user with a RetryAfter, until told otherwise."""
    finish, down = world.finish, {user}

    def answer(job):
        is_refused = job.arguments["user"] in down
        finish(job, *(("deferred", Pause(1)) if is_refused else ()))

    world.finish = answer
    return down


def test_a_key_whose_jobs_leave_only_by_failing(world):
    world.task("t", LeakyBucket("5/s", key="user", name="r", margin=0))
    down = refuse(world, "dead")
    world.send("t", 80, user="dead")
    world.send("t", 76, user="well")
    world.run(10)
    status = world.status("r")
    assert [(each.key, each.reason) for each in status.stuck_keys] == [("dead", "failing")]
    assert status.time_to_drain == near(5)
    world.run(6)
    assert (world.status("r").time_to_drain, world.status("r").drain_reason) == (None, "failing")
    down.clear()
    world.run(2)
    assert world.status("r").time_to_drain == near(left(world, "t"))


def test_many_jobs_that_meet_one_refusal_are_not_failing(world):
    world.task("t", Concurrency(20, name="r"))
    world.send("t", user="well")
    refuse(world, "busy")
    world.send("t", 50, user="busy", duration=0.5)
    world.run(1)
    assert (world.status("r").totals["deferred"], world.status("r").drain_reason) == (20, None)


def crowd(make_world, tasks):
    plans = {f"t{number}": make_plan(f"t{number}", "10/s") for number in range(tasks)}
    world, dice = make_world(Worker(slots=tasks // 4, plans=plans)), random.Random(tasks)
    world.plans = plans
    for task in world.plans:
        world.send(task, dice.randint(5, 12), duration=1)
    world.run(5.5)
    return world


def test_many_rules_that_share_slots_take_no_more_work_each(make_world, monkeypatch):
    def look(tasks):
        world, seen = crowd(make_world, tasks), []
        with monkeypatch.context() as patch:
            for module in (estimate, rivals, flows):
                patch.setattr(module, "users_of", lambda x: seen.append(len(x)) or users_of(x))
            said = {each.tasks[0]: each.time_to_drain for each in world.throttler.status()}
        now = world.now
        world.run(100)
        errors = [abs(said[task] - world.times(task)[-1] + now) for task in said]
        assert max(errors) < 0.2 * (world.times()[-1] - now)
        return sum(seen) / tasks

    assert look(60) < 1.3 * look(20)

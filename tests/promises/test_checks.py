"""Each check fails if the product is made to break its promise."""

from dataclasses import replace

import pytest

from tests.promises import checks
from tests.promises.declarations import make_tasks
from tests.promises.draws import compose
from tests.promises.player import Player
from tests.promises.scenarios import KINDS


def declaring(**changes):
    class Misdeclared(Player):
        def tasks_of(self, code):
            return make_tasks(replace(code, **changes))

    return Misdeclared


def counting(count):
    class Miscounted(Player):
        def tasks_of(self, code):
            return make_tasks(replace(code, limit=code.limit.resized(count)))

    return Miscounted


def sending(**changes):
    class Missent(Player):
        def fields_of(self, message):
            return super().fields_of(message) | changes

    return Missent


class Deaf(Player):
    def control(self, *_, **__):
        pass


class Partial(Player):
    def fields_of(self, message):
        return super().fields_of(message) | {"priority": 0 if message.user == "Ann" else 3}


class Forgetful(Player):
    def send_each(self, task, all_fields, via):
        changes = {"eta": 1e6} if all_fields[0]["task_id"] == "m50" else {}
        return super().send_each(task, [all_fields[0] | changes], via)


class Patient(Player):
    def pause_of(self, messages):
        pause = super().pause_of(messages)
        return pause and pause._replace(give_up_after=30)


SABOTAGE = [
    *((checks.Limits, counting(13), kind) for kind in KINDS),
    (checks.Limits, declaring(reserve=0), "SlidingLog reserve"),
    (checks.Limits, Deaf, "LeakyBucket unenforced"),
    (checks.Limits, declaring(has_rate_limit=False), "TokenBucket throttle_rate_limits"),
    (checks.GivingUp, Patient, "TokenBucket give_up_after"),
    (checks.Pauses, Deaf, "LeakyBucket pause_key"),
    (checks.Losses, declaring(max_waiting=1), "LeakyBucket max_waiting"),
    (checks.Order, sending(sent=1e6), "LeakyBucket out_of_order"),
    (checks.Starvation, Forgetful, "LeakyBucket"),
    (checks.Starvation, Partial, "LeakyBucket fair_by"),
    (checks.Repeats, declaring(keep="first"), "LeakyBucket unique"),
    (checks.Singletons, declaring(until="started"), "Concurrency singleton retries"),
    (checks.Locks, declaring(until="started"), "Concurrency singleton replays"),
    (checks.Batches, declaring(batch=1), "LeakyBucket batch"),
    (checks.Batches, declaring(batch_within=0), "LeakyBucket batch_within"),
    (checks.Throughput, counting(5), "LeakyBucket"),
    (checks.Throughput, counting(4), "FixedWindow"),
]


@pytest.mark.parametrize(
    ("check", "player", "options"), SABOTAGE, ids=[f"{x[0].__name__} {x[2]}" for x in SABOTAGE]
)
def test_a_broken_promise_is_found(shared_redis, check, player, options):
    scenario = compose(options.split())
    breaches = checks.find_breaches(scenario, player(shared_redis.url, scenario).play())
    assert check.promise in [each.promise for each in breaches]


def test_every_check_is_tried():
    assert {check for check, _, _ in SABOTAGE} == set(checks.CHECKS)

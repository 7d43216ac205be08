"""The table of options. To add one, write a function here that changes a scenario.

It is then drawn with every other. If it is a new keyword, also give it a field in `Code`, pass it
on in `declarations.py`, and tell `model.py` what the manual promises of it.

Options are applied in the order of this file, so deploys come last.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.promises.scenarios import KINDS, LAST_SENT, POOL, USERS, Control, Limit, Message

RATES = KINDS[:-1]
ADJUSTABLE = ("LeakyBucket", "TokenBucket", "Concurrency")


@dataclass(frozen=True)
class Option:
    apply: Callable
    is_keyword: bool  # Of the decorator or a rule. The others are things that happen.
    kinds: tuple
    needs: tuple
    excludes: tuple


OPTIONS = {}


def option(*, is_keyword=False, kinds=KINDS, needs=(), excludes=()):
    def add(apply):
        OPTIONS[apply.__name__] = Option(apply, is_keyword, kinds, needs, excludes)
        return apply

    return add


def keyword(**conditions):
    return option(is_keyword=True, **conditions)


def some(rng, share, **changes):
    return lambda _: changes if rng.random() < share else {}


def moment(rng):
    return round(rng.uniform(1, LAST_SENT), 3)


def control(scenario, rng, action, **fields):
    at = rng.randrange(5, 45)
    until = at + rng.randrange(10, 40)
    scenario.controls.append(Control(action, at, until, rng.random() < 0.5, **fields))


@keyword()
def key(scenario, rng):
    scenario.declare(key="user")


@keyword(needs=("workers",), excludes=("key",))
def host(scenario, rng):
    scenario.declare(key="host")


@keyword(excludes=("key", "host"))
def any_of(scenario, rng):
    """One of its keys may be paused for a while."""
    scenario.declare(key="pool", in_order=rng.random() < 0.5)
    if rng.random() < 0.5:
        control(scenario, rng, "pause", pool_key=rng.choice(POOL))


@keyword(kinds=ADJUSTABLE)
def adapt(scenario, rng):
    scenario.declare(adapt=True)
    # Enough of a backlog to outlast the climb.
    scenario.messages += [Message(f"a{n}", 4 + n / 100, "Ann", 1000 + n) for n in range(60)]


@option()
def callers(scenario, rng):
    scenario.declare(name="api")
    for n in range(10):
        sent, user, is_urgent = moment(rng), rng.choice(USERS), rng.random() < 0.4
        scenario.messages.append(Message(f"c{n}", sent, user, is_caller=True, is_urgent=is_urgent))


@keyword()
def cost(scenario, rng):
    scenario.vary(some(rng, 0.25, cost=3))


@keyword(needs=("key",))
def sized_by(scenario, rng):
    """Tenants change their plans twice, or with every job. The small plan's jobs are cheap."""
    scenario.declare(plans=(("small", 2), ("large", 10)))
    plans = {user: rng.sample([None, "small", "large"], 3) for user in USERS}
    changes, is_mixed = (moment(rng), moment(rng)), rng.random() < 0.3

    def with_plan(message):
        phase = rng.randrange(3) if is_mixed else sum(message.sent > at for at in changes)
        plan = plans[message.user][phase]
        return {"plan": plan, "cost": 1 if plan == "small" else message.cost}

    scenario.vary(with_plan)
    # Costly jobs would wait aside for ever if the small plan came last.
    scenario.messages += [Message(f"z{user}", LAST_SENT + 25, user, plan="large") for user in USERS]


@keyword(needs=("key",))
def limits(scenario, rng):
    scenario.declare(anns_count=rng.choice([4, 12]))


@keyword()
def during(scenario, rng):
    scenario.declare(during=rng.choice([2, 12, "paused"]))


@keyword(kinds=ADJUSTABLE)
def warm_up(scenario, rng):
    scenario.declare(warm_up=8)


@keyword(kinds=KINDS[1:])
def reserve(scenario, rng):
    scenario.declare(reserve=1)


@keyword()
def max_waiting(scenario, rng):
    scenario.declare(max_waiting=rng.choice([3, 20]))


@keyword(needs=("max_waiting",))
def drop_oldest(scenario, rng):
    scenario.declare(overflow="drop-oldest")


@keyword(needs=("enforce_switch",))
def unenforced(scenario, rng):
    scenario.declare(enforce=False)


@keyword()
def second_rule(scenario, rng):
    scenario.declare(has_second_rule=True)


@keyword()
def throttle_rate_limits(scenario, rng):
    scenario.declare(has_rate_limit=True)


@keyword()
def throttle_rules(scenario, rng):
    scenario.declare(is_in_settings=True)


@keyword()
def second_task(scenario, rng):
    scenario.declare(tasks=("send", "reply"), name="api")
    scenario.vary(some(rng, 0.3, task="reply"))


@keyword()
def fair_by(scenario, rng):
    scenario.declare(fair_by=True)


@keyword(needs=("fair_by",))
def weight(scenario, rng):
    scenario.declare(weight=True)


@keyword()
def unique(scenario, rng):
    scenario.declare(keep="last")


@keyword(needs=("unique",))
def keep_first(scenario, rng):
    scenario.declare(keep="first")


@keyword(needs=("unique",))
def singleton(scenario, rng):
    scenario.declare(until="finished")


@keyword(needs=("unique",))
def quiet(scenario, rng):
    scenario.declare(quiet=rng.choice([1, 3]))


@keyword(needs=("quiet",))
def within(scenario, rng):
    scenario.declare(within=rng.choice([4, 10]))


@keyword()
def batch(scenario, rng):
    scenario.declare(batch=rng.choice([2, 4]))


@keyword(needs=("batch",))
def batch_within(scenario, rng):
    scenario.declare(batch_within=rng.choice([1, 5]))


@option()
def workers(scenario, rng):
    scenario.workers = rng.choice([2, 3])


@option()
def priorities(scenario, rng):
    scenario.vary(some(rng, 0.3, priority=3))


@option()
def countdowns(scenario, rng):
    scenario.vary(lambda each: some(rng, 0.2, eta=each.sent + rng.randrange(1, 20))(each))


@option()
def out_of_order(scenario, rng):
    scenario.vary(lambda _: {"transit": round(rng.choice([0, 0.5, 5]) * rng.random(), 3)})


@option()
def retries(scenario, rng):
    scenario.vary(some(rng, 0.15, outcome="retries"))


@option()
def retry_after(scenario, rng):
    scenario.vary(some(rng, 0.04, outcome="RetryAfter"))


@option()
def give_up_after(scenario, rng):
    scenario.vary(some(rng, 0.02, outcome="never succeeds"))


@option()
def replays(scenario, rng):
    """Some jobs are rejected, and an operator replays each of them a little later."""
    scenario.vary(some(rng, 0.1, outcome="rejected"))


@option(excludes=("batch",))
def checkpoints(scenario, rng):
    """Some jobs spend a second permit, save a checkpoint and give their slots back, twice."""
    scenario.vary(some(rng, 0.1, outcome="pages"))


@option()
def pause(scenario, rng):
    control(scenario, rng, "pause", task=rng.choice([None, None, "send"]))


@option(needs=("key",))
def pause_key(scenario, rng):
    control(scenario, rng, "pause", user=rng.choice(USERS[:2]))


@option()
def override(scenario, rng):
    control(scenario, rng, "override", count=rng.choice([2, 4, 12]))


@option(needs=("key",))
def override_key(scenario, rng):
    control(scenario, rng, "override", count=rng.choice([2, 4, 12]), user="Ann")


@option(needs=("key",))
def set_limit(scenario, rng):
    at, count = rng.randrange(5, 45), rng.choice([4, 12])
    until = at + rng.randrange(10, 40)
    scenario.controls.append(Control("set_limit", at, until, user="Ann", count=count))


@option()
def enforce_switch(scenario, rng):
    at = rng.randrange(5, 30)
    scenario.controls.append(Control("switch", at, at + (3 if scenario.code.enforce else 60)))


@option()
def new_count(scenario, rng):
    scenario.deploy(limit=scenario.code.limit.resized(rng.choice([4, 12])))


@option(kinds=RATES)
def new_period(scenario, rng):
    limit = (scenario.new_code or scenario.code).limit
    scenario.deploy(limit=replace(limit, count=limit.count * rng.choice([1, 2]), period=8))


@option(kinds=RATES)
def new_kind(scenario, rng):
    limit = (scenario.new_code or scenario.code).limit
    kind = rng.choice([each for each in scenario.kinds if each != limit.kind])
    burst = limit.count if kind == "TokenBucket" else None
    scenario.deploy(limit=Limit(kind, limit.count, limit.period, burst))


@option()
def new_name(scenario, rng):
    scenario.deploy(name="renamed")


@option(needs=("key",))
def new_selector(scenario, rng):
    scenario.deploy(key="lower")


@option(needs=("sized_by",))
def new_plans(scenario, rng):
    scenario.deploy(plans=(("small", 3), ("large", 5)))


@option()
def moved_declaration(scenario, rng):
    """From the decorator to the settings, or back."""
    scenario.deploy(is_in_settings=not scenario.code.is_in_settings)


def deploy_in_manner(scenario, rng, manner):
    if not scenario.new_code:
        new_count(scenario, rng)
    scenario.manner = manner


@option()
def rolling(scenario, rng):
    deploy_in_manner(scenario, rng, "rolling")


@option(excludes=("rolling",))
def rollback(scenario, rng):
    deploy_in_manner(scenario, rng, rng.choice(["rollback", "late rollback"]))


@option(excludes=("rolling", "rollback"))
def disagree(scenario, rng):
    deploy_in_manner(scenario, rng, "disagree")

"""`charges`: what a worker would charge for a job."""

from __future__ import annotations

import time
from dataclasses import dataclass
from math import inf
from typing import Any

from celery import current_app

from throttle.client.enqueue.capture import Publication
from throttle.client.enqueue.signatures import task_of
from throttle.errors import InvalidJob
from throttle.jobs.messages import read_call
from throttle.rules.declarations import throttled_task
from throttle.rules.demands import Demand, pool_of, with_key
from throttle.rules.keys import Key
from throttle.rules.kinds import spec_of
from throttle.rules.limits import Limit
from throttle.settings import read_host
from throttle.store.wire.jobs import Discard
from throttle.store.wire.tokens import to_token
from throttle.testing.delivery import Courier


@dataclass(frozen=True)
class Charge:
    rule: str  # Its name.
    key: Key  # None if the rule has no key. Under AnyOf, the first that the job fits.
    cost: float
    limit: str  # The key's own, from `sized_by` or `limits`, or else the declared one.


def charges(signature: Any) -> list[Charge]:
    """Return a charge for each rule that the job would spend, or raise the worker's InvalidJob."""
    app = getattr(signature, "app", None) or current_app._get_current_object()
    task = task_of(app, signature, "charges")
    throttled = throttled_task(task)
    if not throttled:
        return []
    sent: list[Publication] = []
    Courier(app, time.time).deliver(task, signature, sent.append)
    if not sent:
        raise InvalidJob(f"{task.name}'s own apply_async sent no message, so nothing is charged.")
    call = read_call(sent[0].message())
    values = call.args, call.kwargs, call.fields
    demands, _ = throttled.examine(*values)
    throttled.weight(*values)
    throttled.unique_value(*values)
    demands = under_first_fit(demands)
    for demand in demands:
        if error := misfit(demand):
            raise error
    return [
        Charge(
            each.name,
            read_host(app) if spec_of(each.rule).per_host else each.key,
            each.cost,
            str(_own_limit(each) or each.rule.limit),
        )
        for each in demands
    ]


def _own_limit(demand: Demand) -> Limit | None:
    return demand.limit or spec_of(demand.rule).limit.of_key(demand.key)


def under_first_fit(demands: list[Demand]) -> list[Demand]:
    """Give the demands the first key of their pool that they fit, or else the largest."""
    if not (pool := pool_of(demands)):
        return demands
    choices = [with_key(demands, key) for key in pool._keys]
    return min(choices, key=lambda choice: sum(max(0, x.cost - _largest_cost(x)) for x in choice))


def _largest_cost(demand: Demand) -> float:
    declared, own = spec_of(demand.rule).limit, _own_limit(demand)
    if declared.unenforced:
        return inf
    ceilings = [own] if own else declared.ceilings()
    return max(limit.largest_cost for limit in ceilings) - (declared.reserve or 0)


def misfit(demand: Demand) -> Exception | None:
    """Return the store's InvalidJob for a cost that can never pass."""
    most = _largest_cost(demand)
    if demand.cost <= most:
        return None
    found = {"reason": "invalid", "rule": to_token(demand.name), "cost": demand.cost, "most": most}
    return Discard.read(found).error

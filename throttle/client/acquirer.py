"""Where `acquire` begins: what its arguments ask of its rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, Protocol

from throttle.client.acquire import Acquisition, Callers
from throttle.client.connection import Connection
from throttle.client.direct_calls import current_site
from throttle.errors import InvalidRule
from throttle.rules.demands import Demand, find_demands
from throttle.rules.hiding import hides_arguments, with_hidden_arguments
from throttle.rules.kinds import Rule, to_cost
from throttle.rules.names import check_named
from throttle.rules.permits import listeners, tell_listeners
from throttle.rules.quantities import Duration, parse_timeout, show
from throttle.rules.selectors import Values
from throttle.rules.task_options import check_count, check_pools, check_shards
from throttle.rules.texts import printable

Costs = float | Mapping[Any, float]  # By rule, or by its name.


class Block(AbstractContextManager[None], AbstractAsyncContextManager[None], Protocol):
    """Works with `with` and with `async with`."""


class Acquirer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @cached_property
    def _callers(self) -> Callers:
        settings = self._connection.settings
        return Callers(self._connection.router, settings.lease, settings.host)

    def acquire(
        self,
        rules: Sequence[Rule],
        arguments: Values | None,
        headers: Values | None,
        timeout: Duration | None,
        urgent: bool,
        cost: Costs | None,
    ) -> Block:
        if type(urgent) is not bool:
            raise InvalidRule(f"urgent={show(urgent)} must be True or False.")
        patience = parse_timeout(timeout)
        demands_at = partial(caller_demands, rules, arguments or {}, headers or {})
        demands = demands_at(cost)
        for each in demands:
            tell_listeners("acquire", each.rule, each.cost)
        if not self._uses_store():
            return nullcontext()
        return Acquisition(self._callers, rules, demands, patience, urgent, demands_at=demands_at)

    def _uses_store(self) -> bool:
        """Under `recorded()`, the code is being tested without one."""
        return self._connection.is_enabled() and not listeners.get()


def caller_demands(
    rules: Sequence[Rule], arguments: Values, headers: Values, costs: Costs | None
) -> list[Demand]:
    named = []
    for rule in rules:
        if not (isinstance(rule, Rule) and rule.name):
            raise InvalidRule(
                f"acquire takes rule objects with a name=, which {show(rule)} is not. "
                "Import the rule that the tasks use."
            )
        check_named(rule)
        named.append((rule.name, rule))
    check_count(rules)
    check_shards(rules)
    check_pools(rules)
    if (site := current_site()) and hides_arguments(site.headers):  # Its task may pass them on.
        headers = with_hidden_arguments(headers)
    if costs is None:
        return find_demands(named, arguments, headers)

    given, demands = _read_costs(rules, costs), []
    for name, rule in named:
        cost = given.get(rule, given.get(name))
        demands += find_demands([(name, rule)], arguments, headers, cost)
    return demands


def _read_costs(rules: Sequence[Rule], costs: Costs) -> dict[object, float]:
    given = costs if isinstance(costs, Mapping) else dict.fromkeys(rules, costs)
    for target in given:
        if not any(target in (rule, rule.name) for rule in rules):
            names = printable(", ".join(str(rule.name) for rule in rules))
            raise InvalidRule(f"cost= names {show(target)}, which is not among its rules: {names}.")
    try:
        return {target: to_cost(cost) for target, cost in given.items()}
    except ValueError as error:
        raise InvalidRule(
            f"cost= takes a number, or a mapping from rule to number: {error}."
        ) from None

"""The page of all rules."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial
from typing import Any

from throttle.client.operator import Operator
from throttle.client.queues import Queues
from throttle.client.targets import ALL
from throttle.flower import card
from throttle.flower.chart import lay_out
from throttle.flower.pages import Page
from throttle.store.admin.snapshots import RuleStatus

MOST_CARDS = 10


class Overview(Page):
    template = "throttles_overview.html"

    async def load(self) -> dict[str, Any]:
        return await self.source.read(partial(self._read, queues=await self.source.queues()))

    def _read(self, operator: Operator, queues: Queues) -> dict[str, Any]:
        statuses = operator.status_with_history(ALL, self.window)
        rules = sorted((queues.mark(rule) for rule, _ in statuses), key=card.rank)
        match = (self.query("match") or "").strip()
        found = [rule for rule in rules if _matches(rule, match)]
        cards = self._cards(found)
        return {
            "rules": rules,
            "troubles": _troubles(rules),
            "match": match,
            "found": found,
            "charts": {
                rule.name: lay_out(history, is_rate=rule.kind != "Concurrency")
                for rule, history in statuses
                if rule.name in cards
            },
            "queues": queues.statuses,
            "only_key": ALL,
            **self.read_changes(operator, ALL),
        }

    def _cards(self, rules: list[RuleStatus]) -> list[str]:
        """Return the names of the rules that get a card. The others get a row."""
        if len(rules) <= MOST_CARDS:
            return [rule.name for rule in rules]
        with suppress(KeyError, ValueError, TypeError):  # An open page keeps those that it has.
            return list(json.loads(self.request.headers["Throttles-Cards"]))
        return [rule.name for rule in rules if not card.is_quiet(rule)][:MOST_CARDS]


def _matches(rule: RuleStatus, match: str) -> bool:
    text = " ".join([rule.name, *rule.tasks, card.trouble(rule) or ""]).casefold()
    return all(word in text for word in match.casefold().split())


def _troubles(rules: list[RuleStatus]) -> dict[str, list[str]]:
    """Return the names of the rules that have each trouble."""
    found: dict[str, list[str]] = {}
    for rule in rules:
        if trouble := card.trouble(rule):
            found.setdefault(trouble, []).append(rule.name)
    return dict(sorted(found.items()))

"""The page of one rule, and that of one of its keys."""

from __future__ import annotations

import json
from functools import partial
from typing import Any
from urllib.parse import urlencode

from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import InvalidRule
from throttle.flower import words
from throttle.flower.chart import lay_out
from throttle.flower.form import one_rule, read_key, what_if
from throttle.flower.pages import Page
from throttle.formatting import DIGEST_START
from throttle.rules.keys import Key
from throttle.store.admin.snapshots import RuleStatus

NEXT_JOBS = 20
KEYS_A_PAGE = 25
KEY_ARGUMENTS = {"key", "key_json", "after", "after_json", "match"}


def _typed_key(text: str) -> Key:
    try:
        return read_key(text)
    except InvalidRule:
        return text


class RulePage(Page):
    template = "throttles_rule.html"

    async def _hide_typed_keys(self) -> None:
        """Put digests in the query, from which the links are made. live.js takes the address."""
        query = self.request.query_arguments
        if query.keys() & KEY_ARGUMENTS and (shown := await self.source.read(self._as_shown)):
            for name in KEY_ARGUMENTS:
                query.pop(name, None)
            query.update({name: [text.encode()] for name, text in shown.items()})
            self.request.arguments = query
            self.set_header("Content-Location", f"?{urlencode(query, doseq=True)}")

    def _as_shown(self, operator: Operator) -> dict[str, str]:
        """Return the query's arguments that name keys, if those are hidden."""
        name, shown = self.query("name") or "", {}
        if not operator.hides_keys(name):
            return {}
        for argument in ("key", "after"):
            if (key := self.query_key(argument)) is not ALL:
                shown[f"{argument}_json"] = json.dumps(operator.shown_key(name, key))
        if match := (self.query("match") or "").strip():
            is_digest = DIGEST_START.startswith(match) or match.startswith(DIGEST_START)
            shown["match"] = (
                match if is_digest else str(operator.shown_key(name, _typed_key(match)))
            )
        return shown

    async def load(self) -> dict[str, Any]:
        await self._hide_typed_keys()
        name, key = self.query("name") or "", self.query_key()
        if key is ALL:
            found = await self.source.read(partial(self._read_rule, name=name))
        else:
            self.template = "throttles_one_key.html"
            found = await self.source.read(partial(self._read_key, name=name, key=key))
        rule = (await self.source.queues()).mark(found["rule"])
        jobs = [] if rule.missing else await self.read_jobs(rule.name, key, NEXT_JOBS)
        return {**found, "rule": rule, "jobs": jobs, "only_key": key}

    def _read_rule(self, operator: Operator, name: str) -> dict[str, Any]:
        found = operator.status_with_history(name, self.window)
        rule = one_rule(name, [each for each, _ in found])
        return {
            "rule": rule,
            "chart": lay_out(found[0][1], is_rate=rule.kind != "Concurrency"),
            **self._keys(operator, rule),
            **self._what_if(operator, rule, ALL),
            **self.read_changes(operator, rule.name),
        }

    def _read_key(self, operator: Operator, name: str, key: object) -> dict[str, Any]:
        """The store keeps no history for a key, so its page has no chart."""
        rule = one_rule(name, operator.status(name))
        # A machine, or a key of an AnyOf, is chosen as a job starts. No held job has it.
        is_chosen_late = rule.per_host or operator.directory().pool_of(rule.name)
        return {
            "rule": rule,
            "status": operator.key_status(rule.name, key),
            "forecast": None if is_chosen_late else operator.forecast(rule.name, key=key),
            **self._what_if(operator, rule, key),
            **self.read_changes(operator, rule.name, key),
        }

    def _keys(self, operator: Operator, rule: RuleStatus) -> dict[str, Any]:
        match, after = (self.query("match") or "").strip(), self.query_after()
        is_listing = rule.keyed and bool(match or after or self.query("keys") == "all")
        keys = rule.busiest_keys
        if is_listing:
            keys = operator.keys(rule.name, match=match, after=after, limit=KEYS_A_PAGE + 1)
        last = json.dumps(keys[KEYS_A_PAGE - 1].key) if len(keys) > KEYS_A_PAGE else None
        return {
            "keys": keys[:KEYS_A_PAGE],
            "is_listing": is_listing,
            "match": match,
            "typed_key": _typed_key(match),
            "is_first_page": after is None,
            "next_after": last,
        }

    def _what_if(self, operator: Operator, rule: RuleStatus, key: object) -> dict[str, Any]:
        typed = (self.query("what_if") or "").strip()
        try:
            answer, is_valid = what_if(operator, rule, key, typed), True
        except InvalidRule as error:
            answer, is_valid = words.trouble(error), False
        return {"typed_limit": typed, "answer": answer, "is_valid": is_valid}

"""The tab's pages. Each is whole when it arrives, and stays live by fetching itself again."""

from __future__ import annotations

import json
from functools import partial
from typing import Any
from urllib.parse import urlencode

from tornado.web import StaticFileHandler, authenticated

from throttle import formatting
from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import InvalidRule, StoreUnavailable, ThrottleError
from throttle.flower import card, words
from throttle.flower.chart import WINDOWS, lay_out
from throttle.flower.form import one_rule, read_key, what_if
from throttle.flower.handler import Handler, status_of
from throttle.formatting import DIGEST_START
from throttle.rules.keys import Key
from throttle.store.admin.snapshots import Change, RuleStatus

NEXT_JOBS = 20
KEYS_A_PAGE = 25
RECENT_CHANGES = 10
KEY_ARGUMENTS = {"key", "key_json", "after", "after_json", "match"}
# In another site's frame, a click meant for that site could land on a control.
POLICY = "default-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'"
# What every template may use.
TOOLS = {"fmt": formatting, "text": formatting.printable, "words": words, "card": card, "ALL": ALL}


class View(Handler):
    """What a template asks of its `page`."""

    def show(self, template: str, **found: Any) -> None:
        self.set_header("Content-Security-Policy", POLICY)
        self.set_header("Cache-Control", "no-store")
        self.render(template, page=self, **TOOLS, **found)

    @property
    def window(self) -> int:
        return {str(each): each for each in WINDOWS}.get(self.query("window") or "", min(WINDOWS))

    @property
    def locked(self) -> str | None:
        """Why the controls are off, if they are."""
        options = self.application.options
        if options.read_only:
            return "The controls are off, since Flower is read-only."
        if not (options.basic_auth or options.auth or self.unauthenticated_api):
            return (
                "The controls are off, as is all of Flower's API. Give Flower a login "
                "(--basic_auth or --auth), or set FLOWER_UNAUTHENTICATED_API=true."
            )
        return None

    def link(self, route: str, **query: object) -> str:
        """Return a page's address, with the chart's window kept."""
        query.setdefault("window", self.window)
        if query["window"] == min(WINDOWS):
            del query["window"]
        path = str(self.reverse_url(route))
        return f"{path}?{urlencode(query, errors='replace')}" if query else path

    def rule_link(self, name: str, key: object = ALL, **query: object) -> str:
        narrowed = {} if key is ALL else {"key_json": json.dumps(key)}
        return self.link("throttles-rule", name=name, **narrowed, **query)

    def window_link(self, window: int) -> str:
        return f"?{urlencode({**self.request.query_arguments, 'window': window}, doseq=True)}"

    def task_link(self, task_id: str) -> str:
        return str(self.reverse_url("task", formatting.printable(task_id)))

    def aim(self, control: str, target: str = "", key: object = ALL, **more: str) -> str:
        """Return the fields of a control's form that its button already knows."""
        narrowed = {} if key is ALL else {"scope": "key", "key": words.key(key)}
        fields = {"control": control, "target": target, **narrowed, **more}
        return urlencode(fields, errors="replace")


class Page(View):
    template: str

    async def load(self) -> dict[str, Any]:
        """Return the template's variables."""
        raise NotImplementedError

    @authenticated
    async def get(self) -> None:
        try:
            template, found = self.template, await self.load()
        except ThrottleError as error:
            self.set_status(status_of(error))
            template, found = "throttles_error.html", {"error": error}
        self.show(template, **found)


def _recent_changes(operator: Operator, target: object) -> list[Change]:
    """They are in the main store, without which the shards can still be shown."""
    try:
        return operator.changes(target, limit=RECENT_CHANGES)
    except StoreUnavailable:
        return []


def _typed_key(text: str) -> Key:
    try:
        return read_key(text)
    except InvalidRule:
        return text


class Overview(Page):
    template = "throttles_overview.html"

    async def load(self) -> dict[str, Any]:
        return {**await self.source.read(self._read), "queues": await self.read_queues()}

    def _read(self, operator: Operator) -> dict[str, Any]:
        found = operator.status_with_history(ALL, self.window)
        found.sort(key=lambda each: card.rank(each[0]))
        return {
            "rules": [(rule, lay_out(history, rule.limit_per_second)) for rule, history in found],
            "changes": _recent_changes(operator, ALL),
        }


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
        key = self.query_key()
        found = await self.source.read(partial(self._read, key=key))
        rule = found["rule"]
        jobs = [] if rule.missing else await self.read_jobs(rule.name, key, NEXT_JOBS)
        return {**found, "jobs": jobs, "only_key": key}

    def _read(self, operator: Operator, key: object) -> dict[str, Any]:
        name = self.query("name") or ""
        found = operator.status_with_history(name, self.window)
        rule = one_rule(name, [each for each, _ in found])
        return {
            "rule": rule,
            "chart": lay_out(found[0][1], rule.limit_per_second),
            "changes": _recent_changes(operator, rule.name),
            **self._keys(operator, rule, key),
            **self._what_if(operator, rule, key),
        }

    def _keys(self, operator: Operator, rule: RuleStatus, key: object) -> dict[str, Any]:
        match, after = (self.query("match") or "").strip(), self.query_after()
        is_listing = rule.keyed and bool(match or after or self.query("keys") == "all")
        if key is not ALL:
            keys = [operator.key_status(rule.name, key)]
        elif is_listing:
            keys = operator.keys(rule.name, match=match, after=after, limit=KEYS_A_PAGE + 1)
        else:
            keys = rule.busiest_keys
        typed_key = _typed_key(match)
        last = json.dumps(keys[KEYS_A_PAGE - 1].key) if len(keys) > KEYS_A_PAGE else None
        keys = keys[:KEYS_A_PAGE]
        if is_listing and match and key is ALL:  # In the store's order it follows all longer keys.
            exact = operator.key_status(rule.name, typed_key)
            is_first = after is None and (exact.held or exact.pauses or exact.override)
            keys = [exact] * bool(is_first) + [each for each in keys if each.key != exact.key]
        return {
            "keys": keys,
            "is_listing": is_listing,
            "match": match,
            "typed_key": typed_key,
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


class LookUp(Page):
    template = "throttles_explain.html"

    async def load(self) -> dict[str, Any]:
        task_id = typed = self.query("task_id") or ""
        found = await self.source.read(lambda operator: operator.explain(typed))
        if not found and (task_id := typed.strip().strip("'\"")) != typed:  # Pasted from a log.
            found = await self.source.read(lambda operator: operator.explain(task_id))
        seen = self.application.events.state.tasks.get(task_id)
        return {"task_id": task_id, "job": found, "seen": seen}


class Static(Handler, StaticFileHandler):
    @authenticated
    def prepare(self) -> None:
        self.set_header("Cache-Control", "no-cache")  # So that an upgrade shows at once.

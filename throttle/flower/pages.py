"""What the tab's pages share. Each is whole when it arrives, and stays live by fetching itself."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import urlencode

from tornado.web import StaticFileHandler, authenticated

from throttle import formatting
from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import StoreUnavailable, ThrottleError
from throttle.flower import card, words
from throttle.flower.chart import WINDOWS
from throttle.flower.handler import Handler, status_of

CHANGES_A_PAGE = 10
# In another site's frame, a click meant for that site could land on a control.
POLICY = "default-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'"
# What every template may use.
TOOLS = {"fmt": formatting, "text": formatting.printable, "words": words, "card": card, "ALL": ALL}


class View(Handler):
    """What a template asks of its `page`."""

    dialog_route, control_route = "throttles-dialog", "throttles-control"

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

    def here(self, **changed: object) -> str:
        """Return this page's address, with some of its query changed."""
        return f"?{urlencode({**self.request.query_arguments, **changed}, doseq=True)}"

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
            found = await self.load()
            template = self.template
        except ThrottleError as error:
            self.set_status(status_of(error))
            template, found = "throttles_error.html", {"error": error}
        self.show(template, **found)

    def read_changes(self, operator: Operator, target: object, key: object = ALL) -> dict[str, Any]:
        """They are in the main store, without which the shards can still be shown."""
        after = self.query("changes_after") or None
        try:
            found = operator.changes(target, key=key, after=after, limit=CHANGES_A_PAGE + 1)
        except StoreUnavailable:
            found = []
        last = found[CHANGES_A_PAGE - 1].number if len(found) > CHANGES_A_PAGE else None
        return {"changes": found[:CHANGES_A_PAGE], "older_after": last}


class Static(Handler, StaticFileHandler):
    @authenticated
    def prepare(self) -> None:
        self.set_header("Cache-Control", "no-cache")  # So that an upgrade shows at once.

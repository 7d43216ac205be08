"""JSON at /api/throttles, and the controls under it."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from tornado.web import authenticated

from throttle.client.targets import ALL
from throttle.flower.access import Api, Steering, refusal

logger = logging.getLogger(__name__)


class Fields(NamedTuple):
    """The parameters of a `Throttler` method, and the name under which its result is sent."""

    required: list[str]
    optional: list[str]
    result: str | None = None


CONTROLS = {
    "pause": Fields(["target"], ["key", "duration", "reason"]),
    "resume": Fields(["target"], ["key", "keys"], "keys"),
    "override": Fields(["target", "limit"], ["burst", "key", "duration", "keep_end"]),
    "clear-override": Fields(["target"], ["key", "keys"], "keys"),
    "purge": Fields(["target"], ["key"], "purged"),
    "cancel": Fields(["task_id"], [], "cancelled"),
    "requeue": Fields(["target"], ["queue"], "requeued"),
    "reset": Fields(["target"], ["key"]),
    "enforce": Fields(["target"], ["on"]),
}
SWITCHES = ("keys", "on", "keep_end")


class ReadApi(Api):
    def required(self, name: str) -> str:
        if not (value := self.query(name)):
            raise refusal(400, f"Missing argument {name}")
        return value

    def given(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := self.query(name))}


class Status(ReadApi):
    @authenticated
    async def get(self) -> None:
        target = self.query("target") or ALL
        rules = await self.source.read(lambda operator: operator.status(target))
        queues = await self.source.queues()
        marked = map(queues.mark, rules)
        self.write({"rules": [*map(asdict, marked)], "queues": [*map(asdict, queues.statuses)]})


class Jobs(ReadApi):
    @authenticated
    async def get(self) -> None:
        target, limit = self.required("target"), self.query("limit") or 100
        jobs = await self.read_jobs(target, self.query_key(), limit)
        self.write({"jobs": [asdict(job) for job in jobs]})


class Explain(ReadApi):
    @authenticated
    async def get(self) -> None:
        task_id = self.required("task_id")
        found = await self.source.read(lambda operator: operator.explain(task_id))
        if found is None:
            raise refusal(404, f"No job with the id {task_id!r} is held.")
        self.write(asdict(found))


class Forecast(ReadApi):
    @authenticated
    async def get(self) -> None:
        target, key, options = self.required("target"), self.query_key(), self.given("add", "limit")
        found = await self.source.read(lambda each: each.forecast(target, key=key, **options))
        self.write(asdict(found))


class Keys(ReadApi):
    @authenticated
    async def get(self) -> None:
        target, options = self.required("target"), self.given("match", "limit")
        options["after"] = self.query_after()
        keys = await self.source.read(lambda operator: operator.keys(target, **options))
        self.write({"keys": [asdict(key) for key in keys]})


class Changes(ReadApi):
    @authenticated
    async def get(self) -> None:
        key, options = self.query_key(), self.given("target", "after", "limit")
        changes = await self.source.read(lambda operator: operator.changes(key=key, **options))
        self.write({"changes": [asdict(change) for change in changes]})


class Control(Steering):
    controls = CONTROLS

    async def steer(self, *parts: str) -> None:
        [name] = parts
        fields = self._fields(name)
        method = getattr(self.operator, name.replace("-", "_"))
        shown = dict(fields)
        if "key" in fields:
            shown["key"] = await self.source.read(
                lambda operator: operator.shown_key(fields["target"], fields["key"])
            )
        result = await self.source.control(partial(method, **fields))
        logger.info("Throttle control %s: %r", name, shown)
        if name == "cancel" and result:
            self.show_cancelled(str(fields["task_id"]))
        answer = {label: result} if (label := CONTROLS[name].result) else {}
        if name == "override":
            given = {each: fields[each] for each in fields.keys() - {"duration", "keep_end"}}
            answer["warnings"] = await self.source.read(lambda each: each.after_override(**given))
        self.write(answer)

    def _fields(self, name: str) -> dict[str, Any]:
        """Refuse whatever would be ignored: a `key` that is lost aims a purge at all keys."""
        try:
            fields = json.loads(self.request.body)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict) or self.request.query:
            raise refusal(400, 'Send all fields in the body, as JSON: {"target": "my-rule"}.')
        required, optional, _ = self.controls[name]
        if unknown := [field for field in fields if field not in required + optional]:
            known = ", ".join(required + optional)
            raise refusal(400, f"{name} has no field {unknown[0]!r}. It takes {known}.")
        if missing := [field for field in required if fields.get(field) is None]:
            raise refusal(400, f"{name} needs the field {missing[0]!r}.")
        if vague := [field for field in SWITCHES if not isinstance(fields.get(field, True), bool)]:
            raise refusal(400, f"The field {vague[0]!r} is true or false, without quotes.")
        return fields

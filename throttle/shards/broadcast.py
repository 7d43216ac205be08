"""Sends one control to every partition that its rules live in."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from throttle.errors import StoreUnavailable
from throttle.shards.layout import Layout
from throttle.store.admin.controls import Scope
from throttle.store.connection.script import Relocated, Store
from throttle.store.partitions import describe_partitions, home_at
from throttle.store.wire.tokens import to_text


class Broadcast:
    """Those that answer get the control even if others do not: half a pause is of some use."""

    def __init__(self, layout: Layout, scope: Scope) -> None:
        self._layout = layout
        self._partitions = layout.homes_of(scope.limits, scope.key)

    def call(self, name: str, fields: dict[str, Any]) -> tuple[dict[str, Any], list[bytes]]:
        layout, answers = self._layout, []
        failed = {each: layout.missing[each] for each in self._partitions if each in layout.missing}
        for store in layout.answering(self._partitions):
            try:
                answers.append(store.call(name, self._narrowed(fields, store))[0])
            except Relocated:
                raise
            except StoreUnavailable as error:
                failed[store.partition] = error
        keys = sum(each.get("keys", 0) for each in answers)
        changes = [each["change"] for each in answers if "change" in each]
        if changes and layout.answering([""]):
            change = changes[0] | ({"keys": keys} if "keys" in changes[0] else {})
            with suppress(StoreUnavailable):
                layout.stores.main.call("record", {"change": change, "by": fields["by"]})
        if failed and answers:
            raise StoreUnavailable(
                f"{next(iter(failed.values()))} The change has been made, except in "
                f"{' and '.join(describe_partitions(failed))}. Repeat it when that is back."
            )
        if failed:
            raise next(iter(failed.values()))
        return {"keys": keys}, []

    def _narrowed(self, fields: dict[str, Any], store: Store) -> dict[str, Any]:
        """A task may have rules in two homes, and each refuses the other's."""
        home, shards = home_at(store.partition), self._layout.map
        own = [name for name in fields.get("rules", ()) if shards.home(to_text(name)) == home]
        return fields | {"rules": own}

"""Shows hidden keys as digests, and finds the key that a digest stands for."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from throttle.errors import InvalidRule
from throttle.rules.keys import Key
from throttle.rules.kinds import spec_of
from throttle.store.admin import changes, keys
from throttle.store.admin.controls import Scope
from throttle.store.admin.hiding import digest_of, hide, is_digest
from throttle.store.admin.snapshots import (
    Change,
    FailedJob,
    HeldJob,
    KeyStatus,
    PauseStatus,
    RuleStatus,
)
from throttle.store.partitions import MAIN
from throttle.store.wire.tokens import ALL, to_token

if TYPE_CHECKING:
    from throttle.client.targets import Directory

MOST_REMEMBERED = 10_000
TELLING_LENGTH = 12  # Celery cuts a long argument short, so only the start of a key is looked for.

# The tokens of the digests that this process has lately shown, which spares a page a search.
_remembered: OrderedDict[str, str] = OrderedDict()


class Hiding:
    """Says for one look at the store whose keys are hidden."""

    def __init__(self, known: Directory) -> None:
        self._known = known

    @cached_property
    def _salt(self) -> str | None:
        known = self._known
        if known.stored.salt or MAIN in known.layout.missing:
            return known.stored.salt
        return hide(known.layout.stores.main)

    def _is_marked(self, kind: str, name: str) -> bool:
        return f"{kind}|{to_token(name)}" in self._known.stored.marks

    def _show_keys(self, rule: str) -> bool | None:
        limits = self._known.limits
        if any(spec_of(own).limit.show_keys is False for own in self._known.own_rules(rule)):
            return False  # Even before this code is deployed.
        return limits[rule].show_keys if rule in limits else None

    def hides_rule(self, rule: str) -> bool:
        if (show_keys := self._show_keys(rule)) is not None:
            return not show_keys
        if self._is_marked("rule", rule):
            return True
        # A rule that a deploy has added to a marked task may have keys before it has had a job.
        known, own = self._known, self._known.own_rules(rule)
        if known.is_per_host(rule) or known.pool_of(rule) or not known.may_have_keys(rule):
            return False
        if own and not any(spec_of(each).key_reads_arguments for each in own):
            return False
        return any(self._is_marked("task", task) for task in known.tasks_of(rule))

    def hides_task(self, task: str) -> bool:
        """A key under which a task is paused may be that of any of its rules."""
        rules = self._known.tasks.get(task, [])
        if any(map(self.hides_rule, rules)):
            return True
        return self._is_marked("task", task) and not any(map(self._show_keys, rules))

    def hides(self, name: str) -> bool:
        """`name` is a rule's or a task's."""
        is_rule = name in self._known.limits or name not in self._known.tasks
        return self.hides_rule(name) if is_rule else self.hides_task(name)

    def digest(self, token: str) -> str:
        return token if is_digest(token) else digest_of(self._salt, token)

    def _shown(self, is_hidden: bool, key: Key) -> Key:
        if not is_hidden or is_digest(key):
            return key
        digest = self.digest(token := to_token(key))
        _remembered.pop(digest, None)
        _remembered[digest] = token
        if len(_remembered) > MOST_REMEMBERED:
            _remembered.popitem(last=False)
        return digest

    def shown(self, name: str, key: Key) -> Key:
        """Return a key of a rule or a task as a person may see it."""
        return self._shown(self.hides(name), key)

    def resolve(self, scope: Scope, token: str) -> str:
        """Return the token that a digest stands for. Any other, or an unknown one, stays."""
        if not (is_digest(token) and self.hides(scope.name)):
            return token
        if remembered := _remembered.get(token):
            return remembered
        for candidate in self._candidates(scope):
            if self.digest(candidate) == token:
                return candidate
        self._known.require(scope)
        return token

    def _candidates(self, scope: Scope) -> Iterator[str]:
        """Yield every key that the store has for these rules, from the quickest place first."""
        known = self._known
        if MAIN not in known.layout.missing:
            recorded = changes.latest(known.layout.stores.main, {*scope.limits, scope.name})
            yield from (to_token(each.key) for each in recorded if not each.all_keys)
        for rule in scope.limits:
            yield from known.listed_keys(rule)
        for rule in scope.limits:
            for store in known.layout.answering(known.layout.homes_of([rule])):
                for page in keys.scan(store, "states", rule=to_token(rule)):
                    yield from (each for each in page if each != ALL)

    def require_known(self, scope: Scope) -> None:
        """A control that is set on an unknown digest would hold for no job."""
        if is_digest(scope.key) and self.hides(scope.name):
            raise InvalidRule(
                f"{scope.key} stands for no key that {scope.name} has now. Check it, or give the "
                "key itself."
            )

    def before_change(self, scope: Scope) -> None:
        """The record of a change outlasts its rule and its shard, and so needs its own mark."""
        layout = self._known.layout
        if scope.key is not None and self.hides(scope.name) and MAIN not in layout.missing:
            hide(layout.stores.main, [f"changes|{to_token(scope.name)}"])

    def of_change(self, change: Change) -> Change:
        known, name = self._known, change.target
        is_shown = any(map(self._show_keys, [name, *known.tasks.get(name, [])]))
        was_hidden = self._is_marked("changes", name) or self._is_marked("task", name)
        is_hidden = self.hides(name) or (was_hidden and not is_shown)
        if is_hidden and change.action == "pause":
            what, colon, reason = change.detail.partition(": ")
            change = replace(change, detail=f"{what}{colon}{_unless_quoting(reason, change.key)}")
        return replace(change, key=self._shown(is_hidden, change.key))

    def of_key(self, rule: str, status: KeyStatus) -> KeyStatus:
        if not self.hides_rule(rule):
            return status
        key = self._shown(True, status.key)
        return replace(
            status,
            key=key,
            pauses=[self.of_pause(rule, pause) for pause in status.pauses],
            override=status.override and replace(status.override, key=key),
        )

    def of_rule(self, status: RuleStatus) -> RuleStatus:
        is_hidden = self.hides_rule(status.name)
        return replace(
            status,
            busiest_keys=[self.of_key(status.name, each) for each in status.busiest_keys],
            pauses=[self.of_pause(status.name, each) for each in status.pauses],
            overrides=[
                each if each.all_keys else replace(each, key=self._shown(is_hidden, each.key))
                for each in status.overrides
            ],
        )

    def of_pause(self, rule: str | None, pause: PauseStatus) -> PauseStatus:
        """An error's message may give its key away in any form, so only its type is kept."""
        is_hidden = (rule and self.hides_rule(rule)) or (pause.task and self.hides_task(pause.task))
        if pause.all_keys or not is_hidden:
            return pause
        reason = pause.reason.partition(":")[0] if pause.automatic else pause.reason
        key = self._shown(True, pause.key)
        return replace(pause, key=key, reason=_unless_quoting(reason, pause.key))

    def of_job(self, job: HeldJob) -> HeldJob:
        """Celery's text of the arguments may have the key, as it does for any retry."""
        hidden = tuple(key for rule, key in job.keys.items() if self.hides_rule(rule))
        args, kwargs = (_unless_quoting(x, hidden) for x in (job.args, job.kwargs))
        shown = {rule: self._shown(self.hides_rule(rule), key) for rule, key in job.keys.items()}
        return replace(job, args=args, kwargs=kwargs, keys=shown)

    def of_failed(self, job: FailedJob, were_hidden: Collection[str]) -> FailedJob:
        """`were_hidden` names rules as they were when it failed. They may have gone since."""
        rules = [rule for rule in job.keys if rule in were_hidden or self.hides_rule(rule)]
        hidden = tuple(job.keys[rule] for rule in rules)
        has_unknown_keys = not job.keys and self.hides_task(job.task)
        args, kwargs = (
            "(hidden)" if has_unknown_keys or _quotes(text, hidden) else text
            for text in (job.args, job.kwargs)
        )
        # An error was made safe for the keys that were hidden then.
        newly_hidden = tuple(job.keys[rule] for rule in rules if rule not in were_hidden)
        error = job.error.partition(":")[0] if _quotes(job.error, newly_hidden) else job.error
        shown = {rule: self._shown(rule in rules, key) for rule, key in job.keys.items()}
        return replace(job, args=args, kwargs=kwargs, keys=shown, error=error)


def _unless_quoting(text: str, key: Key) -> str:
    return "(hidden)" if _quotes(text, key) else text


def _quotes(text: str, key: Key) -> bool:
    if isinstance(key, tuple):
        return any(_quotes(text, part) for part in key)
    if not key:
        return False
    start = key[:TELLING_LENGTH]
    forms = "|".join(re.escape(form) for form in (start, repr(start)[1:-1]))
    pattern = forms if len(key) >= TELLING_LENGTH else rf"(?<!\w)(?:{forms})(?!\w)"
    return bool(re.search(pattern, text, re.IGNORECASE))

"""What a person typed on a page, read with errors in the page's own words."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import InvalidRule, UnknownRule
from throttle.flower import words
from throttle.formatting import printable
from throttle.rules.keys import Key, parse_key
from throttle.rules.limits import split_burst
from throttle.rules.quantities import parse_duration, show
from throttle.store.admin.snapshots import RuleStatus

LIMIT_EXAMPLES = {"Concurrency": "10 or 2 at once", "TokenBucket": "50/s or 3/s, burst 9"}


@dataclass(frozen=True)
class Form:
    """A control's fields, as text. A box that is not ticked is empty."""

    control: str = ""
    target: str = ""
    task_id: str = ""
    scope: str = ""  # "key" for one key.
    key: str = ""
    limit: str = ""
    burst: str = ""
    duration: str = ""
    kept: str = ""  # The `timing` with which the dialog opened over an override that has an end.
    reason: str = ""
    keys: str = ""  # Ticked to end the keys' own pauses or overrides too.
    confirmed: str = ""  # Set once the warnings have been shown.
    run: str = ""  # Names one purge, so that it can be stopped.

    def as_shown(self, operator: Operator) -> Form:
        """Return the form with its digest in place of a hidden key."""
        if not (self.key.strip() and self.target and operator.hides_keys(self.target)):
            return self
        try:
            key = read_key(self.key)
        except InvalidRule:  # Whatever uses the key says so.
            return self
        return replace(self, key=words.key(operator.shown_key(self.target, key)))

    def with_kept_end(self, operator: Operator) -> Form:
        """A duration that was left as it was offered is rounded, and as old as the dialog."""
        if not self.kept or self.kept != self.timing:
            return self
        left = operator.kept_duration(self.target, self.only_key, None)
        return replace(self, duration="" if left is None else f"{left:f}s")

    @property
    def timing(self) -> str:
        return f"{self.duration.strip()} for {printable(self.subject)}"

    @property
    def only_key(self) -> object:
        return read_key(self.key) if self.scope == "key" else ALL

    @property
    def subject(self) -> str:
        return words.scope(self.target, self.only_key)

    @property
    def seconds(self) -> float | None:
        if not self.duration.strip():
            return None
        try:
            seconds = parse_duration(self.duration, "duration")
        except InvalidRule:
            seconds = 0
        if not seconds:
            raise InvalidRule(
                f"{show(self.duration)} is not a length of time above 0 and up to 10 years. "
                "Write it like 90s, 10m or 2h, or leave it empty for no end."
            )
        return seconds

    @property
    def whole_limit(self) -> str:
        """The limit with its burst, as the page writes the two."""
        limit, within = split_burst(self.limit.strip())
        burst = self.burst.strip() or within
        if within and within != burst:
            raise InvalidRule(
                f"The limit says a burst of {within}, and Burst says {burst}. Give only one."
            )
        return f"{limit}, burst {burst}" if burst else limit


def read_key(typed: str) -> Key:
    """Read a key as the page writes it: bare, or as JSON."""
    text = typed.strip()
    if not text:
        raise InvalidRule("The key is empty. Type it as the page shows it, like acme.")
    try:
        return parse_key(text)
    except ValueError:
        raise InvalidRule(
            f'{show(text)} is not a key. Write it like acme, like "[two] words" in quotes, '
            'or like ["eu", 7] if it has several parts.'
        ) from None


def limit_example(rule: RuleStatus) -> str:
    return LIMIT_EXAMPLES.get(rule.kind, "50/s or 10,000 per day")


@contextmanager
def reading_limit(rule: RuleStatus, typed: str) -> Iterator[None]:
    """Reword the refusals of a limit that were written for programmers."""
    try:
        yield
    except InvalidRule as error:
        if not words.is_code(str(error)):
            raise
        raise InvalidRule(
            f"{show(typed)} is not a limit for this rule. Write it like {limit_example(rule)}."
        ) from None


def what_if(operator: Operator, rule: RuleStatus, key: object, limit: str) -> str:
    """Say when the backlog would end under a limit, or under the one in force if it is empty."""
    with reading_limit(rule, limit):
        return words.ending(operator.forecast(rule.name, key=key, limit=limit.strip() or None))


def one_rule(name: str, found: list[RuleStatus]) -> RuleStatus:
    if len(found) != 1:
        names = ", ".join(rule.name for rule in found) or "none"
        raise UnknownRule(f"{name} is a task, and this page is for one of its rules: {names}.")
    return found[0]

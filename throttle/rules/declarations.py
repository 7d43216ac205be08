"""A declaration: all that one `@throttled(...)` line says about its task."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from throttle.errors import InvalidRule
from throttle.rules.demands import Demand, find_demands, select, select_key, to_weight
from throttle.rules.keys import Key, shorten
from throttle.rules.kinds import LeakyBucket, Rule, name_on, spec_of
from throttle.rules.names import adopt, shared_without_name
from throttle.rules.quantities import show
from throttle.rules.selectors import Picker, Values, signature_of
from throttle.rules.shards import check_together, check_total
from throttle.rules.unique import Unique

MOST_RULES = 16
ATTRIBUTE = "_throttle_declaration"  # On the function. `functools.wraps` carries it outwards.


def check_count(rules: Sequence[object]) -> None:
    if not 1 <= len(rules) <= MOST_RULES:
        raise InvalidRule(f'Give from 1 to {MOST_RULES} rules, such as "100/s", not {len(rules)}.')


def check_shards(rules: Sequence[Rule]) -> None:
    if len(rules) > 1 and any(spec_of(rule).limit.shard for rule in rules):
        specs = [(repr(rule), spec_of(rule)) for rule in rules]
        check_together(
            [(text, x.limit.shard, x.key.version if x.key else None) for text, x in specs]
        )


def to_rules(rules: Sequence[object]) -> tuple[Rule, ...]:
    check_count(rules)
    made = []
    for rule in rules:
        if not isinstance(rule, str | Rule):
            raise InvalidRule(
                f'{show(rule)} is not a rule. Write @throttled("100/s"), or pass rule objects.'
            )
        made.append(LeakyBucket(rule) if isinstance(rule, str) else rule)
    check_shards(made)
    return tuple(made)


@dataclass(frozen=True)
class TaskOptions:
    """The arguments of `throttled`, checked. Each but `rules` is None unless it was given."""

    rules: tuple[Rule, ...] = ()
    fair_by: Picker | None = None
    weight: Picker | None = None
    unique: Unique | None = None


class Declaration:
    def __init__(self, function: Callable[..., Any], options: TaskOptions) -> None:
        self.options = options
        self.rules = rules = list(options.rules)
        self.fair_by = options.fair_by
        self.weight = options.weight
        self.unique = unique = options.unique
        self.signature = signature_of(function)
        self.owner = f"{function.__module__}.{function.__qualname__}"
        pickers = [self.fair_by, self.weight, unique._picker if unique else None]
        for spec in map(spec_of, rules):
            pickers += [spec.key, spec.cost, spec.sized_by]
        self.pickers = [picker for picker in pickers if picker]
        self._check_arguments()
        self._check_names()
        for rule in rules:
            adopt(rule, self.owner)

    def _check_arguments(self) -> None:
        parameters = self.signature.parameters
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            return
        for picker in self.pickers:
            if missing := sorted(picker.needs - set(parameters)):
                raise InvalidRule(
                    f"A selector wants the argument {show(missing[0])}, which {self.owner} does "
                    f"not have. Choose from: {', '.join(parameters) or '(it has none)'}."
                )

    def _check_names(self) -> None:
        seen: dict[tuple[str, object], Rule] = {}
        for rule in self.rules:
            # One named rule may stand twice under different keys, such as sender and receiver.
            identity = name_on(rule, self.owner), rule.key if rule.name else None
            if identity in seen:
                raise InvalidRule(
                    f"{seen[identity]!r} and {rule!r} would both be called {identity[0]!r}. "
                    "Give each a name= of its own."
                )
            seen[identity] = rule


class ThrottledTask:
    """A declaration on a registered task, where its rules have their names."""

    def __init__(self, name: str, declaration: Declaration, *, bound: bool) -> None:
        self.name = name
        self.declaration = declaration
        self.rules = [(shorten(name_on(rule, name)), rule) for rule in declaration.rules]
        parameters = list(declaration.signature.parameters.values())
        if bound and parameters and parameters[0].kind is not parameters[0].VAR_POSITIONAL:
            own = parameters.pop(0).name
            if any(own in picker.needs for picker in declaration.pickers):
                raise InvalidRule(
                    f"A selector of {name} wants {own!r}, which is the task and not one of its "
                    "arguments. Select an argument, or a Header."
                )
        self._positional = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._starred = {
            p.kind: p.name for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        self._names = {p.name for p in parameters}

    def examine(
        self, args: Sequence[Any], kwargs: Values, headers: Values
    ) -> tuple[list[Demand], Key]:
        """Return a job's demands and its `fair_by` value, or raise InvalidJob."""
        arguments = self._bind(args, kwargs) if self.declaration.pickers else {}
        group = select_key(self.declaration.fair_by, arguments, headers, "fair_by value")
        return find_demands(self.rules, arguments, headers), group

    def weight(self, args: Sequence[Any], kwargs: Values, headers: Values) -> float | None:
        """Return a job's weight, or None if the task has no `weight=`. May raise InvalidJob."""
        picker = self.declaration.weight
        if not picker:
            return None
        return select(picker, to_weight, self._bind(args, kwargs), headers, "weight")

    def unique_value(self, args: Sequence[Any], kwargs: Values, headers: Values) -> str | None:
        """Return a digest that repeats share, or None if it has none. May raise InvalidJob."""
        unique = self.declaration.unique
        if not unique:
            return None
        arguments = self._bind(args, kwargs)
        return select(unique._picker, unique._value, arguments, headers, "unique value")

    def _bind(self, args: Sequence[Any], kwargs: Values) -> Values:
        """Name the arguments. Whether the call is valid is left to the task."""
        arguments = {**self._defaults, **dict(zip(self._positional, args, strict=False)), **kwargs}
        for kind, name in self._starred.items():
            if kind is inspect.Parameter.VAR_POSITIONAL:
                arguments.setdefault(name, tuple(args[len(self._positional) :]))
            else:
                arguments.setdefault(name, {k: kwargs[k] for k in kwargs if k not in self._names})
        return arguments


def throttled_task(task: Any) -> ThrottledTask | None:
    declaration = getattr(task.run, ATTRIBUTE, None)
    if declaration is None:
        return None
    run = getattr(task, "_orig_run", task.run)  # `autoretry_for` puts a plain function in front.
    return ThrottledTask(task.name, declaration, bound=inspect.ismethod(run))


def throttled_tasks(tasks: Mapping[str, Any]) -> dict[str, ThrottledTask]:
    """Return the throttled ones among an app's tasks."""
    found = {name: each for name, task in list(tasks.items()) if (each := throttled_task(task))}
    owners: dict[int, str] = {}
    for name, task in found.items():  # Inheritance and factories get past the check at import.
        for rule in task.declaration.rules:
            if not rule.name and owners.setdefault(id(rule), name) != name:
                raise shared_without_name(rule, owners[id(rule)], name)
    check_total(spec_of(task.declaration.rules[0]).limit.shard for task in found.values())
    return found

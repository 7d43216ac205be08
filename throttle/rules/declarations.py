"""A declaration: all that its `@throttled(...)` line and the settings say about a task."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from throttle.errors import InvalidRule
from throttle.rules.configured import blaming, configured
from throttle.rules.demands import Demand, find_demands, select, select_key, to_weight
from throttle.rules.keys import Key, shorten
from throttle.rules.kinds import LeakyBucket, Rule, name_on, spec_of
from throttle.rules.names import shared_without_name
from throttle.rules.quantities import show
from throttle.rules.selectors import Values, signature_of
from throttle.rules.shards import check_total
from throttle.rules.task_options import TaskOptions

ATTRIBUTE = "_throttle_declaration"  # On the function. `functools.wraps` carries it outwards.
# On the task: the declaration that its settings last gave, and the one that a worker has fixed.
_LATEST, _FIXED = "_throttle_latest", "_throttle_fixed"


class Declaration:
    """`decorated` is that part of the `options` which comes from the function's decorator."""

    def __init__(
        self, function: Callable[..., Any], options: TaskOptions, decorated: TaskOptions
    ) -> None:
        self.decorated = decorated
        # Jobs are counted and steered by rule, so a task that has none gets one with no limit.
        self.rules = list(options.rules or [LeakyBucket("unlimited")])
        self.has_own_rules = bool(options.rules)
        self.fair_by = options.fair_by
        self.weight = options.weight
        self.unique = unique = options.unique
        self.singleton = unique if unique and unique.until == "finished" else None
        self.signature = signature_of(function)
        self.owner = f"{function.__module__}.{function.__qualname__}"
        pickers = [self.fair_by, self.weight, unique._picker if unique else None]
        for spec in map(spec_of, self.rules):
            pickers += [spec.key, spec.cost, spec.sized_by]
        self.pickers = [picker for picker in pickers if picker]
        self._check_arguments()
        self._check_names()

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
        self.rules = [
            (shorten(name_on(rule, name) if declaration.has_own_rules else f"{name}:no-rule"), rule)
            for rule in declaration.rules
        ]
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
        self, args: Sequence[Any], kwargs: Values, headers: Values, cost: float | None = None
    ) -> tuple[list[Demand], Key]:
        """Return a job's demands and its `fair_by` value, or raise InvalidJob.

        `cost` replaces the rules' own.
        """
        arguments = self._bind(args, kwargs) if self.declaration.pickers else {}
        group = select_key(self.declaration.fair_by, arguments, headers, "fair_by value")
        return find_demands(self.rules, arguments, headers, cost), group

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


def body_name(task: Any) -> str:
    """Return which attribute has a task's own function. `autoretry_for` puts another in front."""
    return "_orig_run" if hasattr(task, "_orig_run") else "run"


def declaration_of(task: Any) -> Declaration | None:
    """Return what a task's decorator and its app's settings say together, if they say anything."""
    if hasattr(task, _FIXED):
        return cast("Declaration | None", getattr(task, _FIXED))
    own: Declaration | None = getattr(task.run, ATTRIBUTE, None)
    if not (settings := configured(task)):
        return own
    made_from, declaration = getattr(task, _LATEST, (None, None))
    if made_from != (own, settings):
        body, decorated = getattr(task, body_name(task)), own.decorated if own else TaskOptions()
        with blaming(f"{task.name}, under {settings}"):
            if inspect.iscoroutinefunction(body):
                raise InvalidRule("It is async, and Celery awaits nothing. Run it in a plain one.")
            options = settings.added_to(decorated, task.name)
            declaration = Declaration(getattr(body, "__func__", body), options, decorated)
        setattr(task, _LATEST, ((own, settings), declaration))
    return cast("Declaration", declaration)


def fix_declaration(task: Any) -> Declaration | None:
    """From now on, no change of the settings or of `rate_limit` changes the task's declaration."""
    setattr(task, _FIXED, declaration_of(task))
    return declaration_of(task)


def throttled_task(task: Any) -> ThrottledTask | None:
    if (declaration := declaration_of(task)) is None:
        return None
    is_bound = inspect.ismethod(getattr(task, body_name(task)))
    return ThrottledTask(task.name, declaration, bound=is_bound)


def throttled_tasks(tasks: Mapping[str, Any]) -> dict[str, ThrottledTask]:
    """Return the throttled ones among an app's tasks."""
    found = {name: each for name, task in list(tasks.items()) if (each := throttled_task(task))}
    owners: dict[int, str] = {}
    for name, task in found.items():  # Inheritance and factories get past the check at import.
        for rule in task.declaration.decorated.rules:
            if not rule.name and owners.setdefault(id(rule), name) != name:
                raise shared_without_name(rule, owners[id(rule)], name)
    check_total(spec_of(task.declaration.rules[0]).limit.shard for task in found.values())
    return found

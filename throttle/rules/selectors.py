"""Selectors, which pick a key or a cost from a job."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from throttle.errors import InvalidRule
from throttle.rules.fingerprints import fingerprint
from throttle.rules.keys import DEEPEST_TUPLE, MOST_PARTS
from throttle.rules.pools import AnyOf
from throttle.rules.quantities import show


@dataclass(frozen=True)
class Header:
    """Selects a message header. A job without that header has the key None."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InvalidRule(f"Header({show(self.name)}) needs the header's name, as text.")


@dataclass(frozen=True)
class Host:
    """A rule's key that is the machine which runs the job, so each machine has its own limit."""


Selector = str | Header | Callable[..., Any] | tuple["Selector", ...]
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Picker:
    """A checked selector, ready to run on a job's arguments and headers.

    It has no closure, since a pool that spawns its processes pickles the app's settings.
    """

    pick: Callable[[Values, Values], Any]
    label: str  # Readable, and stable from one deploy to the next.
    version: str  # Changes when the selector's code does, or a value that it uses.
    needs: frozenset[str] = frozenset()
    reads_arguments: bool = True


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def compile_single(selector: object, what: str) -> Picker:
    """Compile a selector of a number, which a tuple cannot be."""
    if isinstance(selector, tuple):
        raise InvalidRule(f"{what}= takes one selector, not a tuple. Use a function.")
    return compile_selector(selector, what)


def compile_selector(selector: object, what: str, depth: int = 0) -> Picker:
    if selector is Host or selector is Header:
        raise InvalidRule(f'{what}= lacks its brackets. Write Host(), or Header("name").')
    if selector is AnyOf:
        raise InvalidRule(f'{what}= lacks its keys. Write AnyOf("us", "eu").')
    if isinstance(selector, Host | AnyOf):
        name, key = ("Host()", "machine") if isinstance(selector, Host) else ("AnyOf", "such key")
        raise InvalidRule(
            f"{name} stands alone as a rule's key=, since a job has no {key} until it starts. "
            f"Take it out of {'the tuple' if depth else what + '='}, and give it a rule of its own."
        )
    if isinstance(selector, str) and selector:
        return Picker(partial(_pick_argument, selector), selector, selector, frozenset([selector]))
    if isinstance(selector, Header):
        label = f"header({selector.name})"
        return Picker(partial(_pick_header, selector.name), label, label, reads_arguments=False)
    if isinstance(selector, tuple) and selector:
        return _compile_tuple(selector, what, depth)
    if callable(selector):
        return _compile_function(selector, what)
    raise InvalidRule(
        f"{what}={show(selector)} is not a selector. "
        "Give an argument's name, a Header, a function or, for a key, a tuple of these."
    )


def _pick_argument(name: str, arguments: Values, _: Values) -> Any:
    return _argument(arguments, name)


def _pick_header(name: str, _: Values, headers: Values) -> Any:
    return headers.get(name)


def _pick_each(parts: list[Picker], arguments: Values, headers: Values) -> tuple[Any, ...]:
    return tuple(part.pick(arguments, headers) for part in parts)


def _pick_by_call(
    function: Callable[..., Any],
    needs: frozenset[str],
    names: list[str] | None,
    arguments: Values,
    _: Values,
) -> Any:
    """The function must have what it `needs`, and takes those `names`, or with None any."""
    wanted = arguments if names is None else [name for name in names if name in arguments]
    return function(**{name: _argument(arguments, name) for name in (*needs, *wanted)})


def _argument(arguments: Values, name: str) -> Any:
    if name not in arguments:
        raise ValueError(f"the argument {name!r} was not given")
    return arguments[name]


def _compile_tuple(selectors: tuple[object, ...], what: str, depth: int) -> Picker:
    if depth == DEEPEST_TUPLE or len(selectors) > MOST_PARTS:
        raise InvalidRule(
            f"{what} may have {MOST_PARTS} parts, in tuples {DEEPEST_TUPLE} deep. "
            "Use a function that joins them into one text."
        )
    parts = [compile_selector(selector, what, depth + 1) for selector in selectors]
    return Picker(
        partial(_pick_each, parts),
        "+".join(part.label for part in parts),
        repr([part.version for part in parts]),
        frozenset().union(*(part.needs for part in parts)),
        any(part.reads_arguments for part in parts),
    )


def _compile_function(function: Callable[..., Any], what: str) -> Picker:
    try:
        parameters = list(signature_of(function).parameters.values())
    except (TypeError, ValueError):
        parameters = None
    if parameters is None or any(
        parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL)
        for parameter in parameters
    ):
        raise InvalidRule(
            f"{what}={show(function)} does not name the arguments that it wants. "
            "Wrap it, as in `lambda prompt: len(prompt)`."
        )
    names = [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]
    wants_all = len(names) < len(parameters)
    needs = frozenset(each.name for each in parameters if each.default is each.empty) & set(names)
    pick = partial(_pick_by_call, function, needs, None if wants_all else names)
    name = getattr(function, "__name__", "<lambda>")
    label = f"{'f' if name == '<lambda>' else name}({','.join(names)})"
    return Picker(pick, label, f"{label}{fingerprint(function)}", needs)

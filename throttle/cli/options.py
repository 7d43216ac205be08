"""What the commands share: their options, the app's `Operator`, and plain output."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import asdict
from functools import wraps
from typing import TYPE_CHECKING, Any, cast

import click

from throttle.formatting import key_text, printable, short_span
from throttle.rules.keys import Key, to_key
from throttle.rules.quantities import parse_duration, show

if TYPE_CHECKING:
    from throttle.client.operator import Operator

Callback = Callable[..., None]


def current_app() -> Any:
    return click.get_current_context().obj.app


def import_tasks(app: Any) -> None:
    with redirect_stdout(sys.stderr):  # What a module prints must not get into the JSON.
        app.loader.import_default_modules()


def open_operator() -> Operator:
    from throttle.client.operator import Operator

    import_tasks(current_app())
    return Operator(current_app())


def or_all(target: str | None) -> object:
    from throttle.client.targets import ALL

    return ALL if target is None else target


def is_all(key: object) -> bool:
    return key is or_all(None)


def subject_of(operator: Operator, target: str, key: object) -> str:
    if is_all(key):
        return target
    return f"key {key_text(cast(Key, operator.shown_key(target, key)))} of {target}"


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", err=True)


def say(line: str, *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def say_json(snapshots: object, indent: int | None = 2) -> None:
    click.echo(json.dumps(snapshots, default=asdict, indent=indent))


def lasting(seconds: float | None, otherwise: str) -> str:
    return otherwise if seconds is None else f"for {short_span(seconds)}"


def to_seconds(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (seconds := parse_duration(text, option.opts[0])):
        raise click.ClickException(f"{option.opts[0]} must be longer than 0, such as 90s or 10m.")
    return seconds


def limit_option(command: Callback) -> Callback:
    return click.option(
        "--limit",
        type=click.IntRange(1, 1000),
        default=100,
        show_default=True,
        metavar="COUNT",
        help="List at most this many.",
    )(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
for_option = click.option(
    "--for",
    "duration",
    metavar="DURATION",
    callback=to_seconds,
    help="End by itself after this long, such as 90s, 10m or 1h30m.",
)


def key_options(command: Callback) -> Callback:
    """Pass the command a `key`, which is ALL if neither option is given."""

    # Both are `multiple`, or click would drop all but the last in silence.
    @click.option("--key", multiple=True, metavar="KEY", help="Only this key. Default: all keys.")
    @click.option(
        "--key-json",
        multiple=True,
        metavar="JSON",
        help="""The key as JSON: '["eu", 7]' for a tuple, null for None.""",
    )
    @wraps(command)
    def with_key(key: tuple[str, ...], key_json: tuple[str, ...], **others: Any) -> None:
        from throttle.client.targets import ALL

        keys = [*key, *map(read_key, key_json)]
        if len(keys) > 1:
            raise click.ClickException(
                """Give one key at a time. A tuple is one key: --key-json '["eu", 7]'."""
            )
        command(key=to_key(keys[0]) if keys else ALL, **others)

    return with_key


def read_key(text: str, option: str = "--key-json") -> object:
    try:
        return to_key(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise click.ClickException(
            f"""{option} {show(text)} is not a key: {error}. Write it like '["eu", 7]' or null."""
        ) from None

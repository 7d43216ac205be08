"""Reads one `throttle_*` setting of a Celery app, however the app spells it."""

from __future__ import annotations

from functools import cache
from typing import Any

from celery.utils.serialization import strtobool

from throttle.errors import InvalidRule
from throttle.rules.quantities import show


def get_setting(app: Any, name: str, default: object = None) -> Any:
    if app.configured and not _may_have(app.conf, f"throttle_{name}"):
        return default
    # Celery knows the upper-case spelling only of its own settings, or under a namespace.
    value = app.conf.first(f"throttle_{name}", f"THROTTLE_{name.upper()}")
    return default if value is None else value


def get_flag(app: Any, name: str, default: bool) -> bool:
    value = get_setting(app, name, default)
    try:
        return bool(strtobool(str(value).strip()))
    except TypeError:
        raise InvalidRule(f"throttle_{name}={show(value)} must be True or False.") from None


def _may_have(conf: Any, name: str) -> bool:
    """Celery takes ten times as long to find that a setting is absent, and each `acquire` asks."""
    spellings = _spellings(conf.prefix or "", name)
    return any(each in source for source in conf.maps for each in spellings)


@cache
def _spellings(namespace: str, name: str) -> frozenset[str]:
    names = name, namespace + name
    return frozenset(spell(each) for each in names for spell in (str, str.lower, str.upper))

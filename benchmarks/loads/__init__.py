"""One module for each load. Its `run` yields figures, and its docstring's first line names it."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

NAMES = (
    "noop",
    "drain",
    "batches",
    "ordinary",
    "nginx",
    "slow",
    "paging",
    "latency",
    "memory",
    "held",
    "million",
    "failed",
    "dispatchers",
    "far",
    "claim",
    "saturation",
    "lanes",
    "pools",
    "deploys",
    "store",
    "acquire",
    "pace",
    "bypass",
    "stall",
    "large",
    "crowded",
    "reply",
    "lines",
    "log",
    "steady",
    "ceiling",
    "steps",
    "pauses",
    "errors",
    "strays",
    "outage",
    "database",
    "hosts",
    "quota",
    "sending",
    "burst",
    "tenants",
    "shards",
    "idle",
    "moving",
    "replicas",
)


def load(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def title(name: str) -> str:
    return str(load(name).__doc__).splitlines()[0].rstrip(".")

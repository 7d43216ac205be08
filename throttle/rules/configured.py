"""What the settings `throttle_rules` and `throttle_rate_limits` say of a task."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from throttle.errors import InvalidRule
from throttle.rules.conf import get_flag, get_setting
from throttle.rules.keys import shorten
from throttle.rules.kinds import LeakyBucket, Rule, spec_of
from throttle.rules.names import adopt
from throttle.rules.quantities import show
from throttle.rules.task_options import TaskOptions, to_rules

# A worker puts bodies of its own into these.
_RUN_OTHER_TASKS = ("celery.map", "celery.starmap", "celery.chord_unlock")
_DEFAULT_STRATEGY = "celery.worker.strategy:default"


class Configured(NamedTuple):
    """A task's settings as they were given. They are quick to find and to compare."""

    pattern: str | None  # Of its entry in `throttle_rules`.
    entry: object
    rate_limit: object  # None unless it holds over all workers.

    def added_to(self, options: TaskOptions, task: str) -> TaskOptions:
        if self.pattern is not None:
            options = options.joined(_read_entry(self.pattern, self.entry))
        if self.rate_limit:
            shard = spec_of(options.rules[0]).limit.shard if options.rules else None
            rule = LeakyBucket(to_rate(self.rate_limit), name=rate_limit_name(task), shard=shard)
            options = options.joined(TaskOptions((rule,)))
        return options

    def __str__(self) -> str:
        sources = [_label(self.pattern)] if self.pattern is not None else []
        return " and ".join(sources + ["throttle_rate_limits"] * bool(self.rate_limit))


def configured(task: Any) -> Configured | None:
    if (app := getattr(task, "app", None)) is None:
        return None
    entries = _entries(app)
    pattern = task.name if task.name in entries else _first_glob(entries, task.name)
    rate_limit = task.rate_limit if shares_rate_limit(task) else None
    if pattern is None:
        return Configured(None, None, rate_limit) if rate_limit else None
    entry = entries[pattern]
    return Configured(pattern, tuple(entry) if isinstance(entry, list) else entry, rate_limit)


def shares_rate_limit(task: Any) -> bool:
    """Whether a task's `rate_limit` is a rule over all workers, and no longer one for each."""
    return bool(
        task.rate_limit
        and get_flag(task.app, "rate_limits", False)
        and not (task.app.conf.worker_disable_rate_limits or _is_celerys(task.name))
        and task.Strategy == _DEFAULT_STRATEGY  # Of any other, nobody can tell when a job starts.
        and to_rate(task.rate_limit) != "unlimited"
    )


def rate_limit_name(task: str) -> str:
    return shorten(f"{task}:rate_limit")


def to_rate(rate_limit: object) -> str:
    """Write one of Celery's rate limits, such as 10, "0.5/s" or "100/m", as a limit of ours."""
    count, _, unit = str(rate_limit or 0).partition("/")
    try:
        number, period = float(count), {"s": "s", "m": "min", "h": "h"}[unit or "s"]
    except (ValueError, KeyError):
        raise InvalidRule(
            f'rate_limit={show(rate_limit)} is not one of Celery\'s. Write it like "100/m".'
        ) from None
    return f"{number:.12f}/{period}" if number else "unlimited"


def check_settings(app: Any) -> list[str]:
    """Return a warning for each setting that throttles nothing, or raise InvalidRule.

    Only a process that has imported all the app's tasks can tell.
    """
    get_flag(app, "rate_limits", False)
    entries, names = _entries(app), sorted(app.tasks)
    for pattern, entry in entries.items():
        with blaming(_label(pattern)):
            _read_entry(pattern, entry)
    unmatched = [x for x in entries if x not in names and not any(_matches(x, n) for n in names)]
    return [f"{_label(x)} matches no task. {_advice(x, names)}" for x in unmatched] + [
        f"task_annotations[{name!r}] has the key 'throttle', which has no effect. "
        f"Use the setting throttle_rules, as in {{{name!r}: '10/s'}}."
        for name in _annotated(app)
    ]


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Have an error in the block say which setting it comes from."""
    try:
        yield
    except InvalidRule as error:
        raise InvalidRule(f"{source}: {error}") from None


def _entries(app: Any) -> Mapping[str, object]:
    entries = get_setting(app, "rules", {})
    if not isinstance(entries, Mapping) or not all(isinstance(key, str) for key in entries):
        raise InvalidRule(
            'throttle_rules must map names of tasks, or globs, to rules, as in {"crm.*": "10/s"}.'
        )
    return entries


def _read_entry(pattern: str, entry: object) -> TaskOptions:
    if pattern in _RUN_OTHER_TASKS:
        raise InvalidRule("That task only runs others. Name one of those instead.")
    options = getattr(entry, "options", None)  # As `throttled(...)` has.
    if not isinstance(options, TaskOptions):
        rules = entry if isinstance(entry, list | tuple) else [entry]
        if not all(isinstance(each, str | Rule) for each in rules):
            raise InvalidRule(
                f'{show(entry)} will not do. Give a rate such as "10/s" or "unlimited", a rule, '
                "a list of those, or one throttled(...)."
            )
        options = TaskOptions(to_rules(rules))
    if options.batch:
        raise InvalidRule("batch= changes what a function takes, so put it on the decorator.")
    for rule in options.rules:
        if rule.name:
            adopt(rule, _label(pattern))
    return options


def _label(pattern: str) -> str:
    return f"throttle_rules[{show(pattern)}]"


def _is_celerys(name: str) -> bool:
    return name.startswith("celery.")


def _matches(pattern: str, name: str) -> bool:
    """As in `task_routes`, only a pattern with a star is a glob."""
    return "*" in pattern and not _is_celerys(name) and fnmatchcase(name, pattern)


def _first_glob(entries: Mapping[str, object], name: str) -> str | None:
    return next((pattern for pattern in entries if _matches(pattern, name)), None)


def _advice(pattern: str, names: list[str]) -> str:
    own = [name for name in names if not _is_celerys(name)]
    lacks_module = [name for name in own if fnmatchcase(name, f"*.{pattern}")]
    if near := lacks_module or get_close_matches(pattern, own, 1, 0):
        return f"The nearest is {near[0]!r}, so correct the entry or import its task."
    return "Check that the app's `include` or `imports` names the task's module."


def _annotated(app: Any) -> list[str]:
    """Return the names, known or not, to which `task_annotations` gives the key `throttle`."""
    maps = [each for each in app.annotations if isinstance(each, Mapping)]
    return [name for each in maps for name, keys in each.items() if "throttle" in keys]

"""A task that is not throttled may pass its hidden arguments to `acquire` or a direct call."""

from uuid import UUID

import pytest
from celery import Celery, signals

from throttle.jobs.stamps import HEADER
from throttle.rules.hiding import hides_arguments


def run(*args):
    pass


def request_of(args, **options):
    """Send an ordinary task, and return what its request would hold."""
    seen = []

    def note(headers, **_):
        seen.append({**headers, "args": args, "kwargs": {}})

    with Celery(broker="memory://", set_as_current=False) as app:
        task = app.task(name="hidden.plain", shared=False, lazy=False)(run)
        signals.before_task_publish.connect(note)
        try:
            task.apply_async(args, **options)
        finally:
            signals.before_task_publish.disconnect(note)
    return seen[0]


@pytest.mark.parametrize(
    "secret", [4242424242424242, UUID(int=7), b"key", {"a": {"b": ["deep"]}}, "hid", "\u5bc6\u7801"]
)
def test_any_kind_of_argument_is_hidden_by_a_repr_of_its_own(secret):
    assert hides_arguments(request_of([secret], argsrepr="(hidden)"))
    plain = request_of([secret])
    assert (hides_arguments(plain), HEADER in plain) == (False, False)

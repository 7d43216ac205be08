"""Makes `app.control.purge()`, and so `celery worker --purge`, take held jobs too.

Celery has no hook for that. `celery purge` goes another way: see cli/celery_purge.py.
"""

from __future__ import annotations

from functools import wraps
from typing import Any

from celery.app.control import Control

_celerys_purge = Control.purge


@wraps(_celerys_purge)
def _purge(self: Any, connection: Any = None) -> int:
    from throttle.client.operator import purge_held_jobs  # It imports redis-py.

    # The broker comes first, since workers carry jobs from it to the store meanwhile.
    messages: int = _celerys_purge(self, connection) or 0
    return messages + purge_held_jobs(self.app, set(self.app.amqp.queues.consume_from))


def install() -> None:
    Control.purge = Control.discard_all = _purge

"""Keeps a singleton's value taken while its Celery retry is on its way through the broker."""

from __future__ import annotations

import logging
import time
from collections.abc import Mapping
from typing import Any

from throttle.errors import StoreUnavailable
from throttle.jobs.grants import Grant, store_of
from throttle.jobs.messages import read_time
from throttle.rules.declarations import declaration_of
from throttle.store.retries import await_retry

logger = logging.getLogger("throttle")


def announce_retry(task: Any, grant: Grant, fields: Mapping[str, Any]) -> None:
    """A running job is about to send its retry, which has these fields."""
    declaration = declaration_of(task)
    if not (declaration and declaration.singleton):
        return
    delay = max(0.0, (read_time(task.app, fields.get("eta")) or 0) - time.time())
    try:
        await_retry(store_of(task.app, grant), grant.worker, grant.token, fields["id"], delay)
    except StoreUnavailable as error:
        logger.warning("A repeat of %s may start before its retry arrives: %s", task.name, error)

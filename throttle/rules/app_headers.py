"""Which of a message's headers are the app's own, and so may change what a job does."""

from __future__ import annotations

import re
from collections.abc import Mapping

from throttle.rules.selectors import Values

# With the fields that protocol 1 has in its body, and what schedulers add.
_OF_CELERY = frozenset(
    """lang task id shadow meth eta expires group group_index retries timelimit root_id parent_id
    argsrepr kwargsrepr origin ignore_result replaced_task_nesting stamped_headers compression
    redelivered args kwargs utc callbacks errbacks taskset chord chain celery_beat_task
    periodic_task_name""".split()  # noqa: SIM905
)
# These are matched in lower case, with a dash for each underscore.
_OF_DELIVERY = "throttle-.*|x-(first-|last-)?death.*|x-(delivery|acquired)-count|timestamp-in-ms"
_OF_TRACING = (
    "traceparent|tracestate|baggage|b3|x-b3-.*|uber-trace-id|uberctx-.*|ot-(tracer|baggage)-.*"
    "|sentry-.*|x-datadog-.*|dd-pathway-ctx.*|newrelic|elastic-?apm.*|x-instana-.*|sw8(-.*)?"
    "|x-dynatrace|x-honeycomb-trace|x-amzn-trace-id|x-cloud-trace-context|scout-task-start"
    "|(x-)?(trace|span|correlation)-id|x-request-id|celery-parent-id|--django-structlog--"
)
_FOREIGN = re.compile(f"{_OF_DELIVERY}|{_OF_TRACING}")


def app_headers(headers: Values) -> Values:
    """A header that is None counts as missing."""
    own = {
        name: value
        for name, value in headers.items()
        if name not in _OF_CELERY
        and value is not None
        and not _FOREIGN.fullmatch(str(name).lower().replace("_", "-"))
    }
    if isinstance(own.get("headers"), Mapping):  # Tracers put a second copy of theirs here.
        own["headers"] = app_headers(own["headers"])
    return {
        name: value for name, value in own.items() if value or name not in ("headers", "stamps")
    }

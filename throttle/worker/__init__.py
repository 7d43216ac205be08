"""All that touches Celery's worker internals: the bootstep, intake, slots and the dispatcher."""

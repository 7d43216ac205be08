"""`Throttler.enqueue` and `enqueue_many`."""

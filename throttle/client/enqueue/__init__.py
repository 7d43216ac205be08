"""`Throttler.enqueue` and `enqueue_many`: jobs go from a producer straight into the store.

`sender.py` has the way of a job. The task's `apply_async` builds the message, `capture.py` keeps it
from the broker, and `holder.py` offers it to the store, which judges it once and for all. A
simulation differs only in its `outlet.py`.
"""

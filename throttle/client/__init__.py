"""`Throttler` for programs, and `Operator` for the command line and Flower.

Both are made of parts that share one `Connection`:

    acquirer.py, acquire.py    spending rules outside a job
    enqueue/                   sending jobs straight to the store
    inspect.py                 status, listings, forecasts and explanations
    control.py                 pauses, overrides, and taking jobs out
    targets.py                 what a `target` and `key` stand for

direct_calls.py and maps.py are callers inside a worker.
"""

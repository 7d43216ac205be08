"""What runs in a worker's main process. A job flows one way:

    broker ─► intake ─► arrivals ─► dispatcher ─► executor ─► pool
                                     ▲   ▲           │
                              store ◄┘   └─ outbox ◄─┘

The broker has a job's message until the store has it, and gets its ack then. From there on the
store has it: in a line while the job is held, and in a lease once it has been granted.

`step` installs it, and `engine` joins the parts. `policy/` makes the decisions, from plain values.
`celery_compat/` has all that depends on Celery's internals.
"""

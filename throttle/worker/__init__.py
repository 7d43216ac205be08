"""What runs in a worker's main process, on two threads.

    Celery's loop (loop/)      broker ─► intake               executor ─► pool
                                           │ news            ▲    │ news
                                           ▼                 │    ▼
    the dispatcher (dispatch/)           partition ─► store ─┘  partition ─► store

The loop tells the dispatcher things through `News`. The dispatcher has the loop do things through
`Loop.post`. Who has a job's message:

1. The broker, until its ack. The intake reads the message and passes it on as an `Arrival`, which
   waits in its `Partition` for the next poll.
2. The store, from that poll on, so the broker gets its ack. The message is in a line while the job
   is held, and in a lease once it has been granted.
3. Still the store, while the executor runs a copy as a `GrantedJob`. The poll that reports the
   job's end deletes the lease, or puts the job back in its line.

`step` installs all this, and `engine` joins the parts. `policy/` makes the decisions, from plain
values. `celery_compat/` has all that depends on Celery's internals.
"""

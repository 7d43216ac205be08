"""What runs in a worker's main process. Two threads take a job along:

    Celery's loop (loop/)      broker ─► intake               executor ─► pool
                                           │ news            ▲    │ news
                                           ▼                 │    ▼
    the dispatcher (dispatch/)           partition ─► store ─┘  partition ─► store

The loop tells the dispatcher things through `News`. The dispatcher has the loop do things through
`Loop.post`. Who has a job's message:

1. The broker, until its ack. The intake reads the message and passes it on as an `Arrival`, which
   waits in its `Partition` for the next poll.
2. The store, from that poll on. Once that is answered, the loop acks the broker, and until then
   both have it. The message is with the held jobs, or in a lease once the job has been granted.
3. Still the store, while the executor hands a copy to the pool as a `GrantedJob`, and the pool
   runs it through jobs/runtime.py. The poll that reports the job's end deletes the lease, or puts
   the job back in its line.

Other threads only help: those of dispatch/link.py wait for Redis, the `coordinator` files held
jobs again, and the `chord_keeper` tends the result backend.

`step` installs all this, and `engine` joins the parts. `policy/` makes the decisions, from plain
values. `celery_compat/` has all that depends on Celery's internals.
"""

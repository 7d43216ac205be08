"""What runs on Celery's loop: the one thread that may speak to the broker or feed the pool.

A worker without an event loop, as with a green pool, splits this in two. Celery's consumer calls
the intake and submits ordinary tasks, and `ThreadLoop` runs what is posted: acks, and jobs' starts.
"""

"""What runs on Celery's loop: the one thread that may speak to the broker or feed the pool."""

"""What runs on the dispatcher's thread: a worker's polls, and what it does with the answers.

With shards, each link makes the call itself on a thread of its own. The coordinator calls the store
apart from this, and so does a running job, to renew stale permits, `settle` or `follow`.
"""

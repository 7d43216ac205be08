"""What runs on the dispatcher's thread: all that a worker says to the store."""

"""Stands in for someone else's API. It shares no code with the throttler, so it can judge it."""

"""The same loads against celery-throttler and its alternatives. See docs/benchmarks.md."""

"""Runs the example on private servers: `make demo` and `make live`. Nothing here is for copying."""

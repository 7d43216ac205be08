"""Private servers and workers on loopback ports, for the tests, the benchmarks and the demo."""

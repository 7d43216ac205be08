"""The map of shards, routing, sums over partitions, and moves. One Redis needs none of it."""

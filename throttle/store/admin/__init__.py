"""An operator's calls: reading the store, steering it, checking it and migrating it."""

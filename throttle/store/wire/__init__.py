"""Names, limits, jobs and manifests in the form that the Lua reads and writes."""

"""Which cells reached which result."""

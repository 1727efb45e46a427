"""Drawing cases: what may vary, the covering design and the data."""

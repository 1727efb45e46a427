"""Making, storing and replaying cases."""

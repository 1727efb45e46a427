"""Testing someone's code."""

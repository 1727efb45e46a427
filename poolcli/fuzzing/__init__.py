"""Runs over a subject: fuzz, shrink, identify, golden and bench."""

"""Judges other programs' results, explains their faults, and searches for inputs that show them."""

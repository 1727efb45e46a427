"""A case and its stored forms: fixtures, folders, the C struct and the board header."""

"""Where the shipped kernels and fixtures live."""

from pathlib import Path


def shipped(folder: str) -> Path:
    """A wheel keeps the folder inside the package, a checkout beside it."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder

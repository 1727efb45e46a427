"""Finds a writable folder for compiled kernels and for the record of which devices work."""

import atexit
import contextlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def usual_home() -> Path:
    return platformdirs.user_cache_path()


@cache
def folder() -> Path:
    """poolcli's own cache folder: the usual one, else one under the system's temporary folder."""
    usual = usual_home() / "poolcli"
    if _writable(usual):
        return usual
    with contextlib.suppress(OSError, AttributeError):
        spare = Path(tempfile.gettempdir(), f"poolcli-{os.getuid()}")
        spare.mkdir(mode=0o700, exist_ok=True)
        status = spare.lstat()
        # Compiled kernels are loaded from here, so no one else may be able to plant any.
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return spare
    try:
        throwaway = tempfile.mkdtemp(prefix="poolcli-")
    except OSError:
        return usual
    atexit.register(shutil.rmtree, throwaway, ignore_errors=True)
    return Path(throwaway)


@cache
def redirect_if_unwritable() -> str | None:
    """PoCL lists no devices when it cannot write its cache. Gives a note if that had to be moved."""
    wanted = Path(os.environ.get("POCL_CACHE_DIR") or usual_home() / "pocl")
    if not _writable(usual_home()):
        os.environ["PYOPENCL_NO_CACHE"] = "1"
    if _writable(wanted):
        return None
    os.environ["POCL_CACHE_DIR"] = str(folder() / "pocl")
    return (
        f"the kernel cache {wanted} is not writable, so {folder() / 'pocl'} is used; "
        "set POCL_CACHE_DIR or XDG_CACHE_HOME to a writable folder to choose one"
    )


def _writable(path: Path) -> bool:
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return False
    return True

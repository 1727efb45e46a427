"""`make test-wheel`: builds the sdist, a wheel from it, and runs the golden cases from a new environment."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.support.command import ROOT


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT], check=True)
        venv.create(folder / "venv", with_pip=True)
        subprocess.run([folder / "venv/bin/pip", "install", "--quiet", *folder.glob("*.whl")], check=True)
        return subprocess.run([folder / "venv/bin/poolcli", "golden"], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main())

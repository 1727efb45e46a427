"""`make oclgrind`: runs every kernel in the simulator, which reports races and stray accesses."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = ["tests/test_kernels.py", "tests/test_api.py"]
CHOSEN = "agree or outside_its_window or unpool_inverts"


def main():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "oclgrind.log")
        pytest = [sys.executable, "-m", "pytest", "--quiet", *TESTS, "-k", CHOSEN]
        simulator = ["oclgrind", "--data-races", "--check-api", "--log", str(log)]
        status = subprocess.run([*simulator, *pytest], env=os.environ | {"POOLCLI_DEVICE": "oclgrind"}).returncode
        reports = log.read_text(errors="replace").strip()
    print(reports[:20_000] or "Oclgrind reported nothing.")
    return status or bool(reports)


if __name__ == "__main__":
    sys.exit(main())

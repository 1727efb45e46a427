"""`make oclgrind`: runs every kernel in the simulator, which reports races and stray accesses."""

import os
import re
import subprocess
import sys

# The simulator builds quickly and runs slowly.
EFFORT = {"POOLCLI_TEST_ROUNDS": "5", "POOLCLI_TEST_GENERAL_ROUNDS": "8", "POOLCLI_TEST_WORK": "20000"}
PYTEST = ["-m", "pytest", "--quiet", "--capture=no", "--tb=short", "-m", "oclgrind"]
CANARY = """
import numpy as np
from poolcli.opencl.selection import open_device
runtime = open_device("oclgrind").runtime
with runtime.session(in_place=False) as session:
    racing = runtime.kernel("kernel void race(global int *a) { a[0] = get_global_id(0); }", "race")
    session.launch(racing, 2, 1, [session.write(np.zeros(1, np.int32))])
"""


def simulate(*arguments):
    """Oclgrind leaves the exit code alone, and reports on standard error."""
    env = {**EFFORT, **os.environ, "POOLCLI_DEVICE": "oclgrind"}
    command = ["oclgrind", "--data-races", sys.executable, *arguments]
    result = subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True)
    return result.returncode, re.sub(r"\d+ warnings? generated.", "", result.stderr).strip()


def main():
    if "data race" not in simulate("-c", CANARY)[1]:
        return "Oclgrind missed a planted race, so its silence would mean nothing."
    status, reports = simulate(*PYTEST, *sys.argv[1:])
    print(reports[:20_000] or "Oclgrind reported nothing.")
    return status or bool(reports)


if __name__ == "__main__":
    sys.exit(main())

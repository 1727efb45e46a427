"""`make test-wheel`: builds the sdist, a wheel from it, and runs the golden cases from a new environment.

`make test-lowest` does that with the lowest versions that pyproject.toml allows, and tests the extras at theirs.
"""

import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.support.command import ROOT

C_KERNEL = '#include "poolcli.h"\nint pool_forward(const poolcli_case *c, const void *x, void *y) { return 77; }'
EXTRAS = ("onnx", "safetensors")  # those for users; the others bring the peers of tests and benchmarks
TESTS_OF_EXTRAS = ("tests/tensors/test_other_files.py", "tests/models")


def lowest_versions():
    project = (ROOT / "pyproject.toml").read_text()
    required = project.partition("\ndependencies = [")[2].partition("\n]")[0]
    required += "".join(re.findall(rf"^(?:{'|'.join(EXTRAS)}) = (.*)", project, re.MULTILINE))
    return [f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)>=([\d.]+)"', required)]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, pins = Path(name), lowest_versions() if "--lowest" in sys.argv else []
        subprocess.run([sys.executable, "-m", "build", "--quiet", "--outdir", folder, ROOT], check=True)
        venv.create(folder / "venv", with_pip=True)
        subprocess.run([folder / "venv/bin/pip", "install", "--quiet", *folder.glob("*.whl"), *pins], check=True)
        poolcli = folder / "venv/bin/poolcli"
        subprocess.run([poolcli, "golden"], cwd=folder, check=True)
        subprocess.run(
            [poolcli, "cases", "--format", "c", "--dialect", "torch", "--dtype", "bfloat16", "-o", "v.h"],
            cwd=folder,
            check=True,
        )
        (folder / "kernel.c").write_text(C_KERNEL)
        fuzzed = subprocess.run([poolcli, "fuzz", "--count", "9", "--c", "kernel.c"], cwd=folder, capture_output=True)
        assert b"9 unsupported" in fuzzed.stdout, fuzzed.stderr
        if pins:
            subprocess.run([folder / "venv/bin/pip", "install", "--quiet", "pytest"], check=True)
            subprocess.run([folder / "venv/bin/pytest", "--quiet", *TESTS_OF_EXTRAS], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()

import copy
import json

import pytest

from poolcli import PoolError
from poolcli.casefiles.fixtures import read_cases
from poolcli.fuzzing.golden import run_case
from poolcli.reference.backend import Reference
from tests.support.command import ROOT
from tests.support.randomness import pick
from tests.support.routines import Repeating

FILES = sorted(ROOT.glob("fixtures/*.jsonl"))


@pytest.mark.parametrize("style", ["numpy", "auto"])
def test_every_shipped_case_passes_and_strict_accepts_it(kernels, style):
    backend = Reference() if style == "numpy" else kernels(style)
    cases = [case for file in FILES for case in read_cases(file)]
    assert len(cases) == 3006
    assert {case.id: found for case in cases if (found := run_case(case, backend, strict=True))} == {}


@pytest.mark.families
@pytest.mark.parametrize("style", ["auto", "cpu", "gpu"])
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_every_shipped_case_passes_on_the_tuned_kernels(kernels, style, file):
    backend = Repeating(kernels(style))
    assert {case.id: found for case in read_cases(file) if (found := run_case(case, backend))} == {}


def test_a_mangled_case_is_run_or_refused_by_file_and_line(tmp_path, rng):
    originals = [json.loads(line) for file in FILES for line in file.read_text().splitlines()[:3]]
    junk = [None, True, -1, 1.5, 10**400, "", "nan", [], [[]], [None], {}, {"npy": "\0"}, {"npy": "missing.npy"}]
    path, refusals = tmp_path / "mangled.jsonl", 0
    for _ in range(1500):
        holder = case = copy.deepcopy(pick(rng, originals))
        while True:
            key = pick(rng, [*holder, "atol", "loss"] if isinstance(holder, dict) else range(len(holder)))
            inner = holder.get(key) if isinstance(holder, dict) else holder[key]
            if not (inner and isinstance(inner, dict | list) and rng.random() < 0.7):
                break
            holder = inner
        holder[key] = pick(rng, junk)
        path.write_text("\n" + json.dumps(case)[: pick(rng, [None] * 20 + [30])])
        try:
            [run_case(case, Reference()) for case in read_cases(path)]
        except PoolError as error:
            assert str(error).startswith(f"{path}, line 2: ")
            refusals += 1
    assert refusals > 500


def test_a_refusal_case_cannot_pass_by_a_misspelt_name(tmp_path):
    case = {"id": "a", "source": "test", "dialect": "torch", "shape": [1, 4, 4], "dtype": "float32", "refused": "why"}
    (tmp_path / "typo.jsonl").write_text(json.dumps(case | {"op": {"kind": "maks", "kernel": 2}}))
    with pytest.raises(PoolError, match="maks"):
        run_case(next(read_cases(tmp_path / "typo.jsonl")), Reference())

"""What users stored with a release opens whole. The files in released/ were written by 2d7e68c."""

import pickle

from poolcli import Pool
from tests.support.command import ROOT, poolcli

RELEASED = ROOT / "tests/released"


def test_a_pickled_pool():
    stored = pickle.loads((RELEASED / "pool.pickle").read_bytes())
    flags = {"ceil_mode": True, "count_include_pad": False, "dialect": "onnx", "rules": {"divisor": "padded"}}
    fresh = Pool("avg", [3, 2], 2, [[0, 1], [1, 1]], **flags)
    assert (stored, hash(stored), repr(stored)) == (fresh, hash(fresh), repr(fresh))
    assert stored.output_shape((1, 1, 6, 6)) == (1, 1, 3, 4)


def test_recorded_fixtures_and_a_pack():
    report = poolcli("golden", RELEASED / "recorded.jsonl", RELEASED / "pack", "--json").json
    assert [(row["cases"], row["passed"]) for row in report["files"]] == [(2, 2), (2, 2)]

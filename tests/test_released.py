"""What users stored with a release opens whole. The files in released/ were written by 2d7e68c."""

from tests.support.command import ROOT, poolcli

RELEASED = ROOT / "tests/released"


def test_recorded_fixtures_and_a_pack():
    report = poolcli("golden", RELEASED / "recorded.jsonl", RELEASED / "pack", "--json").json
    assert [(row["cases"], row["passed"]) for row in report["files"]] == [(2, 2), (2, 2)]

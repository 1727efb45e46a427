"""Real frameworks' results that must pass, and faults rebuilt from public bug reports, with model-labelled causes."""

from dataclasses import replace

import pytest

import poolcli
from poolcli.casefiles.fixtures import read_cases
from tests.support.command import ROOT

FAULTS = list(read_cases(ROOT / "tests/recorded/faults.jsonl"))
# Where no cause fits: what the report must say.
POINTERS = {
    "gradient-summed-in-bfloat16": "PASS",  # it is what PyTorch's own arithmetic gives
    "backward-uses-first-dilation-twice": "dx is 0 in 10 cells that won a window",
    "padding-on-channel-axis": "5 channels for 3, 3 columns for 4",
    "partial-channel-block": "only in the last 8 channels (32 to 39)",
    "one-winner-flag-per-cell": "gradient is lost or made up",
    "adaptive-kernel-equals-stride": "5 rows for 4, 5 columns for 4",
    "garbage-in-last-cells": "occur nowhere in the input",
    "channels-padded-to-tile": "right but padded",
    "all-minus-inf-has-no-index": "get the index -1",
    "near-ties-take-gradient": "cells that won no window",
    "max-gradient-scaled-by-tie-share": "a share among ties",
}


def checked(case, results):
    tensors = {name: replace(case, fields=results).tensor(name) for name in ("y", "indices", "dx") if name in results}
    dy = case.tensor("dy") if "dx" in tensors else None
    return poolcli.check(case.tensor("x"), poolcli.Pool(**case.options(case.fields["op"])), dy=dy, **tensors)


def test_what_depends_on_a_frameworks_code_path_passes():
    reports = {case.id: checked(case, case.fields) for case in read_cases(ROOT / "tests/recorded/accepted.jsonl")}
    assert len(reports) == 122
    others = {name: report for name, report in reports.items() if not report}
    assert {name: str(each) for name, each in others.items() if each.verdict == "fail" or not each.unjudged} == {}
    assert {doubt.fault for report in others.values() for doubt in report.doubts} == {None}
    assert sum(bool(report.unjudged) for report in reports.values() if report) > 50


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case.id)
def test_a_reported_fault(case):
    assert checked(case, case.fields)
    report = checked(case, case.fields["wrong"])
    causes = [explanation.cause for explanation in report.explanations]
    if case.id == "integer-result-turns-float":
        assert causes == ["dtype=float32"]
    elif case.fields["cause"]:
        assert causes[:1] == [case.fields["cause"]], str(report)
    else:
        assert (causes, POINTERS[case.id] in str(report)) == ([], True), str(report)

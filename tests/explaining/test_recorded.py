"""Real frameworks' results that must pass, and faults rebuilt from public bug reports, with model-labelled causes."""

from dataclasses import replace

import pytest

import poolcli
from poolcli.casefiles.fixtures import read_cases
from tests.support.command import ROOT

FAULTS = list(read_cases(ROOT / "tests/recorded/faults.jsonl"))
# Faults that were recorded without a cause, but have one.
NAMED = {
    "integer-result-turns-float": "dtype=float32",
    "backward-uses-first-dilation-twice": "gradient-lost",
    "partial-channel-block": "input-strides",
    "one-winner-flag-per-cell": "gradient-route",
    "adaptive-kernel-equals-stride": "other-windows",
    "all-minus-inf-has-no-index": "no-winner",
    "near-ties-take-gradient": "gradient-route",
    "max-gradient-scaled-by-tie-share": "other-weights",
}
# What the report must say besides.
POINTERS = {
    "gradient-summed-in-bfloat16": "PASS",  # it is what PyTorch's own arithmetic gives
    "padding-on-channel-axis": "5 channels for 3, 3 columns for 4",
    "partial-channel-block": "offset -32, only in the last 8 channels (32 to 39)",
    "garbage-in-last-cells": "occur nowhere in the input",
    "channels-padded-to-tile": "right but padded",
    "all-minus-inf-has-no-index": "gets the index -1",
    "near-ties-take-gradient": "cells that lost their window, by up to 0.0099",
    "mean-of-two-runs": "occur nowhere in the input",
    "batch-size-is-stale": "3 samples for 4",
    "result-never-copied-back": "occur nowhere in the input",
    "last-window-is-short": "the last window of each row covers columns 6..7, not 6..8",
    "row-stride-is-height": "rows of x are read 6 apart, not 8 (6 is the height)",
    "indices-use-padded-width": "6 apart, not 5 (6 is the padded width)",
    "storage-offset-ignored": "offset -48 (48 is one sample of x)",
    "sample-stride-rounded-up": "32 is 27 rounded up to a multiple of 32",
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
    recorded = case.fields["cause"] or NAMED.get(case.id) or []
    starts = (recorded,) if isinstance(recorded, str) else tuple(recorded)
    # A fault without a label may get a true cause one day. That cause is then added to NAMED.
    assert [each for each in causes if not each.startswith(starts)] == [], str(report)
    assert len(causes) == 1 or not starts, str(report)
    assert POINTERS.get(case.id, "FAIL") in str(report)

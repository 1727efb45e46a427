"""The plain command on a C library: each distinct fault once, with its place and its condition."""

import json
import os
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

import poolcli
from tests.support.command import ROOT, invoked

SOURCE = ROOT / "tests/fuzzing/faults.c"
SEED = int(os.environ.get("POOLCLI_TEST_SEED", 0))
# The library declines the rest, and finding that out takes longer than most of these tests.
SUPPORTED = ("--kind", "max,avg", "--dims", 2, "--dtype", "float32", "--dtype", "float64", "--windows", "sliding")


def subject(*faults):
    return ("--c", SOURCE, *(word for fault in faults for word in ("-D", fault)))


def line_of(text):
    return next(number for number, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)


def fuzz(faults, *words, status=1):
    command = ("fuzz", "--dialect", "torch", "--seed", SEED, *SUPPORTED, "--json", *words, *subject(*faults.split()))
    return invoked(*command, status=status).json


@pytest.mark.slow
def test_three_faults_give_three_findings_in_order_of_harm(x):
    faults = "WRAPS_CHANNELS ALWAYS_COUNTS_PADDING READS_PAST_THE_END"
    report = fuzz(faults, "--count", 500, "--keep", "kept.jsonl", "--junit", "report.xml")
    findings = report["findings"]
    assert [finding["folder"] for finding in findings] == [f"poolcli-fuzz/failure{end}" for end in ("", "-2", "-3")]
    crash, (channels, flag) = findings[0], sorted(findings[1:], key=lambda each: "kind=avg" in each["when"])
    assert [frame["line"] for frame in crash["where"]] == [line_of("(void)((const volatile char *)x)")]
    assert [frame["function"] for frame in flag["where"]] == ["store", "pool_forward"]
    assert crash["when_counts"]["failed"] >= crash["cases"] and crash["when_counts"]["passed"] == 0
    assert channels["when"] == ["layout=channels-last", "channels>=1025"]
    assert {"kind=avg", "count_include_pad=false"} < set(flag["when"])
    assert (crash["outcome"], crash["when"]) == ("crashed", ["kind=max", "batch>=3"])
    assert sum(each["cases"] for each in findings) == report["wrong"] + report["crashed"]
    assert len(ElementTree.parse("report.xml").findall("*/testcase/*")) == 3
    assert invoked("golden", "kept.jsonl", "--json", *subject(*faults.split()), status=1).json["failed"] == 3
    assert invoked("golden", "kept.jsonl", "--json", *subject()).json["passed"] == 3


@pytest.mark.slow
def test_a_known_fault_does_not_fail_the_run_and_a_new_one_does(x):
    short = ("--count", 90, "--layout", "nchw")
    fuzz("ALWAYS_COUNTS_PADDING", *short, "--keep", "kept.jsonl")
    report = fuzz("ALWAYS_COUNTS_PADDING", *short, "--known", "kept.jsonl", "--seed", SEED + 1, status=0)
    assert (len(report["known"]), report["findings"], os.listdir("poolcli-fuzz")) == (1, [], [])
    report = fuzz("ALWAYS_COUNTS_PADDING HALVES_GRADIENT", *short, "--known", "kept.jsonl")
    assert (len(report["known"]), [each["when"] for each in report["findings"]]) == (1, [["direction=backward"]])


@pytest.mark.slow
def test_a_kept_failure_cannot_be_passed_over(x):
    fuzz("HALVES_GRADIENT", "--fail-fast", "--keep", "kept.jsonl")
    invoked("golden", "kept.jsonl", *subject("HALVES_GRADIENT"), status=1)
    assert "gave no dx" in invoked("golden", "kept.jsonl", "--no-backward", *subject(), status=4).out
    fuzz("ALWAYS_COUNTS_PADDING", "--fail-fast", "--keep", "kept.jsonl")
    report = invoked("golden", "kept.jsonl", "--json", *subject("DECLINES_PADDING"), status=4).json
    assert (report["verdict"], report["passed"], report["inconclusive"]) == ("inconclusive", 1, 1)
    lines = [json.loads(line) for line in Path("kept.jsonl").read_text().splitlines()]
    Path("unmarked.jsonl").write_text(
        "\n".join(json.dumps({k: v for k, v in f.items() if k != "failed"}) for f in lines)
    )
    invoked("golden", "unmarked.jsonl", *subject("DECLINES_PADDING"), status=4)


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "count"), [("STALE_PLAN", 1000), ("STALE_ENTRY", 500)])
def test_a_failure_that_needs_earlier_calls_is_saved_with_them(x, fault, count):
    """Whether two cases meet in one job is chance. A long enough run has a case that brings its own earlier call."""
    (finding,) = fuzz(fault, "--count", count, "--kind", "avg", "--no-backward", "--shrink-time", 8)["findings"]
    assert "after-call" in finding["when"] and finding["explanations"] == []
    assert json.loads(Path(finding["folder"], "case.json").read_text())["earlier"]
    invoked(*shlex.split(finding["replay"])[1:], status=1)


@pytest.mark.slow
def test_a_number_that_fits_one_window_is_no_cause(x):
    (finding,) = fuzz("COUNTS_IN_A_BYTE", "--count", 400, "--kind", "avg", "--no-backward")["findings"]
    assert not [each for each in finding["explanations"] if each["cause"].startswith(("divisor=", "scaled="))]
    assert any(term.startswith("taps>=") for term in finding["when"]) and "%" not in "".join(finding["when"])


def test_the_comparisons_of_the_code_lead_to_a_needle(x):
    (finding,) = fuzz("NEEDLE", "--fail-fast", "--layout", "nchw", "--no-backward")["findings"]
    assert finding["when"] == ["channels=43", "kernel[-1]=19"]


def test_an_ignored_layout_is_unhandled_and_its_pins_leave_it_out(x):
    report = fuzz("IGNORES_LAYOUT", "--count", 90)
    assert (report["unhandled"], report["findings"]) == (["layout=channels-last"], [])
    example = report["unhandled_examples"]["layout=channels-last"]
    assert example["folder"] == "poolcli-fuzz/unhandled-layout-channels-last"
    invoked(*shlex.split(example["replay"])[1:], status=1)
    report = fuzz("IGNORES_LAYOUT", "--count", 90, *report["pins"], status=0)
    assert line_of("never runs") in report["unreached"][0]["lines"]


def test_the_same_seed_gives_the_same_run():
    def run():
        seen = []

        def recording(x, case):
            seen.append((repr(case), x.tobytes()))
            return case.expected.y

        poolcli.fuzz(recording, dialect="tflite", dtype="int8", count=60)
        return seen

    assert run() == run()


@pytest.mark.slow
def test_the_plain_command_passes_the_right_library(x):
    report = invoked("fuzz", "--dialect", "torch", "--json", *subject()).json
    spans = report["coverage"]["passed"]["spans"]
    assert spans["channels"][1] > 2048 and spans["elements"][1] > 2**20 and report["inconclusive"] == 0
    assert report["passed"] > 3 * report["unsupported"]

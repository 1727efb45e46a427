"""What a dialect leaves open fails by default. It passes under `reading=any`, and nothing else passes with it."""

import itertools
from typing import get_args

import numpy as np
import pytest

import poolcli
from poolcli import Case, Pool
from poolcli.core.plan import OpenPoint
from poolcli.core.rules import ANY_READING
from poolcli.dialects.onnx_hazards import HAZARDS
from poolcli.findings.campaign import with_runtime_defaults
from poolcli.judging.comparing import compare_tensor
from poolcli.judging.judge import Judge
from poolcli.pool import edited
from poolcli.subjects.runtimes import RUNTIMES
from poolcli.subjects.subject import Answer
from poolcli.tensors.blocks import Source
from poolcli.translation.steps import Call
from tests.conformance import sorted_out
from tests.support.command import ROOT

INF, NAN, LARGEST = np.inf, np.nan, np.finfo(np.float32).max
OVERHANG = Pool("avg", [3], 2, 1, ceil_mode=True, count_include_pad=True, dialect="onnx", rules=ANY_READING)
SAME = Pool("max", [1], 3, "same", dialect="onnx", rules=ANY_READING)
EMPTY = Pool("max", [2], 1, 1, dilation=2, dialect="onnx", rules=ANY_READING)
PAIRS = Pool("max", (1, 2), (1, 2), dialect="tflite", rules=ANY_READING)

# What a runtime gave, and a rule that settles the point.
OPEN = {
    "openvino, overhang": (OVERHANG, [1, 2], [1, 0.6666667], {"divisor": "padded"}),
    "onnxruntime, same": (SAME, [1, 2, 3], [2], None),
    "onnx-reference, same": (edited(SAME, stride=2), [1, 2], [2], None),
    "opencv, empty average": (edited(EMPTY, kind="avg"), [1], [NAN], {"empty": "zero"}),
    "onnx-reference, empty max": (EMPTY, [1], [NAN], {"start": "inf"}),
    "xnnpack, max of -inf": (PAIRS, [-INF, -INF], [-INF], {"start": "finite"}),
    "xnnpack, average of -inf": (edited(PAIRS, kind="avg"), [-INF, -INF], [-INF], {"start": "finite"}),
    "xnnpack, max over NaN": (PAIRS, [NAN, 1, 2, 3], [-INF, 3], {"nan": "skip"}),
}
WRONG = {
    "torch settles the overhang": (edited(OVERHANG, dialect="torch"), [1, 2], [1, 0.6666667]),
    "padding is not counted": (OVERHANG, [1, 2], [1.5, 2]),
    "the overhang counts although padding does not": (edited(OVERHANG, count_include_pad=False), [1, 2], [1, 2 / 3]),
    "onnx-reference shifts the windows": (edited(OVERHANG, stride=3, padding=0), [1, 2, 3, 4], [1, 2.3333333]),
    "tensorflow settles same": (edited(SAME, dialect="tensorflow", layout="nchw"), [1, 2, 3], [2]),
    "explicit padding crops nothing": (edited(SAME, padding=0), [1, 2, 3], [2]),
    "one end is cropped alone": (SAME, [1, 2, 3], [3]),
    "one window moves alone": (SAME, [1, 2, 3, 4, 5, 6], [1, 5]),
    "onnxruntime splits -4 unevenly": (edited(SAME, stride=5, padding="same-lower"), [1, 2, 3, 4, 5], [2]),
    "onnx-reference lets padding win": (EMPTY, [1], [0]),
    "NaN in a window with a cell": (EMPTY, [1, 2], [NAN, 1]),
    "xnnpack loses the NaN of an average": (edited(PAIRS, kind="avg"), [NAN, 1], [-INF]),
    "a finite maximum becomes infinite": (PAIRS, [LARGEST, 1], [INF]),
    "infinity passes an activation": (edited(PAIRS, activation="relu6"), [INF, 1], [INF]),
    "infinity passes a clamp": (edited(PAIRS, clamp=(0, float(LARGEST))), [INF, 1], [INF]),
    "a wrong window beside NaN": (PAIRS, [NAN, 1, 2, 3], [-INF, 2]),
}


def line(op, values, dtype=np.float32):
    return np.array(values, dtype).reshape((1, 1, -1, 1) if op.dialect == "tflite" else (1, 1, -1))


def by_default(op):
    return Pool(**vars(op) | {"rules": None})


def on_the_page(op, x, y):
    outcome, is_open = sorted_out(Case(by_default(op), x), Answer({"y": Source.of(y, "y")}))
    return "open" if is_open else outcome.kind


@pytest.mark.parametrize(("op", "x", "y", "rules"), OPEN.values(), ids=OPEN)
def test_an_open_point_passes_only_when_asked_and_until_a_rule_settles_it(op, x, y, rules):
    x, y = line(op, x), line(op, y)
    assert poolcli.check(x, by_default(op), y=y).verdict == "fail"
    assert poolcli.check(x, op, y=y)
    assert on_the_page(op, x, y) == "open"
    assert on_the_page(op, x, Case(op, x).expected["y"]) == "passed"
    if rules:
        assert poolcli.check(x, edited(op, rules=rules), y=y).verdict == "fail"


def test_onnx_always_lets_a_search_start_from_a_finite_number():
    x, y = line(EMPTY, [1]), line(EMPTY, [-LARGEST])
    assert poolcli.check(x, by_default(EMPTY), y=y)
    assert on_the_page(EMPTY, x, y) == "open"


@pytest.mark.parametrize(("op", "x", "y"), WRONG.values(), ids=WRONG)
def test_what_no_reading_gives_fails(op, x, y):
    x, y = line(op, x), line(op, y)
    assert poolcli.check(x, op, y=y).verdict == "fail"
    assert on_the_page(op, x, y) == "wrong"


@pytest.mark.parametrize(("last", "passes"), [(3, True), (4, True), (2, False), (5, False)])
def test_a_quantised_average_may_count_the_overhang_or_not(last, passes):
    op = edited(OVERHANG, stride=3, padding=0, scale=0.5, zero_point=3)
    assert poolcli.check(line(op, [1, 2, 3, 4], np.uint8), op, y=line(op, [2, last], np.uint8)).passed == passes


def test_both_axes_count_the_overhang_or_neither():
    x, op = np.ones((1, 1, 3, 3), np.float32), edited(OVERHANG, kernel=(2, 2), padding=0)
    assert poolcli.check(x, op, y=np.float32([[[[1, 0.5], [0.5, 0.25]]]]))
    assert not poolcli.check(x, op, y=np.float32([[[[1, 0.5], [1, 0.5]]]]))


@pytest.mark.parametrize(("forward", "backward"), list(itertools.product((2, 3), repeat=2)))
def test_the_gradient_follows_the_same_reading(forward, backward):
    given = {"y": [1, 2 / forward], "dy": [3, 6], "dx": [1, 1 + 6 / backward]}
    tensors = {name: line(OVERHANG, values) for name, values in given.items()}
    assert poolcli.check(line(OVERHANG, [1, 2]), OVERHANG, **tensors).passed == (forward == backward)


@pytest.mark.parametrize(("value", "index"), list(itertools.product(range(4), repeat=2)))
def test_the_index_follows_the_same_reading(value, index):
    op = edited(SAME, stride=4)
    report = poolcli.check(line(op, range(4)), op, y=line(op, [value]), indices=line(op, [index], np.int64))
    assert report.passed == (value == index != 3)


def test_a_fault_beside_another_reading_is_reported_alone():
    tensors = {"y": line(OVERHANG, [1, 2 / 3]), "dy": line(OVERHANG, [3, 6]), "dx": line(OVERHANG, [1, 9])}
    report = poolcli.check(line(OVERHANG, [1, 2]), OVERHANG, **tensors)
    assert [mismatch.tensor for mismatch in report.mismatches] == ["dx"]


def test_the_report_points_at_the_fault_and_not_at_the_open_window():
    op = edited(PAIRS, kind="avg")
    (mismatch,) = poolcli.check(line(op, [-INF, -INF, -INF, INF]), op, y=line(op, [-INF, -INF])).mismatches
    assert (mismatch.wrong, mismatch.worst.position) == (1, (0, 0, 1, 0))


@pytest.mark.parametrize(("answer", "passes"), [([1, 1], True), ([7, 1], False)])
def test_no_reading_hides_an_answer_that_departs_from_the_reference(answer, passes):
    x, y, answer = (Source.of(line(OVERHANG, values), "y") for values in ([1, 2], [1, 2 / 3], answer))
    found = compare_tensor(Judge(x, {"y": y}, answers={"y": answer}), Case(OVERHANG, x.whole()).plan, "y")
    assert (found.mismatch is None) == passes


def test_torch_may_give_an_empty_window_any_index_but_no_gradient():
    op = edited(EMPTY, dialect="torch", dilation=3, padding=2)
    x = line(op, [1, 2])
    assert poolcli.check(x, op, indices=[[[1, -1, 0]]]).unjudged == {}
    assert poolcli.check(x, by_default(op), indices=[[[1, 2, 0]]]).verdict == "fail"
    assert poolcli.check(x, edited(op, rules={"index": "plane"}), indices=[[[1, 2, 0]]]).verdict == "fail"
    report = poolcli.check(x, op, indices=[[[1, 2, 0]]])
    assert (report.passed, report.unjudged) == (True, {"indices": 1})
    assert not poolcli.check(x, op, indices=[[[0, 2, 0]]])
    assert not poolcli.check(x, op, dy=line(op, [1, 1, 1]), dx=line(op, [2, 1]))


@pytest.mark.parametrize(
    ("rules", "passes"),
    [(None, False), (ANY_READING, True), ({"reading": "own"}, False), ({"reading": "any", "divisor": "padded"}, False)],
)
def test_fuzz_holds_a_users_code_to_the_dialect_unless_asked_and_then_says_so(rules, passes):
    def counts_the_overhang(x, case):
        return poolcli.forward(x, edited(case.op, rules={"divisor": "kernel"}))

    pins = {"kind": "avg", "dtype": "float32", "shape": (1, 1, 2), "kernel": 3, "stride": 2, "padding": 1}
    pins |= {"ceil_mode": True, "count_include_pad": True, "dilation": 1, "layout": "channels-first", "finite": True}
    report = poolcli.fuzz(counts_the_overhang, dialect="onnx", rules=rules, count=10, shrink_time=0, **pins)
    assert report.passed == passes
    assert str(report).count("Compared: other answers pass") == ((rules or {}).get("reading") == "any")


def test_a_judged_runtime_takes_any_reading_beside_the_users_rules():
    def rules(given, runtime, is_judged=True):
        return with_runtime_defaults({"rules": given}, runtime, is_judged).get("rules")

    runtime = RUNTIMES["openvino"]()
    assert rules(None, runtime) == ANY_READING
    assert rules([("ties", "last")], runtime) == {"reading": "any", "ties": "last"}
    assert rules({"reading": "own"}, runtime) == {"reading": "own"}
    assert rules(None, None) is rules(None, runtime, is_judged=False) is None


def test_the_hazards_of_audit_pass_only_where_the_point_is_open():
    verdicts = set()
    numbers = itertools.product(("max", "avg", "lp"), (1, 3, 4), (1, 2), (2, 3), (0, 1, "same", "valid"), (1, 2))
    for kind, size, kernel, stride, padding, dilation in numbers:
        flag = {"count_include_pad": True} if kind == "avg" else {}
        op = Pool(kind, [kernel], stride, padding, dilation=dilation, dialect="onnx", **flag)
        op = edited(op, ceil_mode=padding != "same")
        if size <= dilation * (kernel - 1) and padding in (0, "valid"):
            continue
        case = Case(op, line(op, range(1, size + 1)))
        others = {each.cause: each.other_reading(op, case.plan) for each in HAZARDS if each.other_reading}
        others = {cause: other for cause, other in others.items() if other and other.axes[0].out}
        if len(others) == 1:
            ((cause, other),) = others.items()
            y = Call(op, other).forward(case.x)
            if not np.array_equal(y, case.expected["y"]):
                verdicts.add((cause, on_the_page(op, case.x, y)))
    assert verdicts == {
        *((cause, "open") for cause in ("divisor=kernel", "negative-padding", "empty-window")),
        *((cause, "wrong") for cause in ("lp=scaled", "last-window=keep", "ceil-under-named-padding")),
        ("same-without-dilation", "wrong"),
    }


def test_the_docs_list_every_open_point():
    page = (ROOT / "docs/oracle.md").read_text()
    assert [name for name in get_args(OpenPoint) if f"| `{name}` |" not in page] == []

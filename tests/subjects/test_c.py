"""C subjects: what each fault becomes, and how their buffers lie."""

import re

import numpy as np
import pytest

from poolcli import Pool
from poolcli.casefiles.c_case import HEADER
from tests.subjects.kernels import assert_copies, case, copying
from tests.support.command import ROOT


@pytest.fixture(scope="module")
def planted():
    with copying() as plant:
        yield plant


@pytest.mark.parametrize(
    ("fault", "headline"),
    [
        ("writes-after", "pool_forward wrote past the end of y"),
        ("writes-far", "pool_forward wrote past the end of y"),
        ("writes-before", "pool_forward wrote before the start of y"),
        ("reads-after", "pool_forward read past the end of x"),
        ("reads-before", "pool_forward read before the start of x"),
        ("changes-x", "pool_forward changed its input x"),
        ("backward-reads-after", "pool_backward read past the end of dy"),
        ("null", "pool_forward ended with signal 11 (Segmentation fault)"),
        ("raises", "pool_forward ended with signal 11 (Segmentation fault)"),
        ("exits", "pool_forward ended with exit status 0"),
        ("returns", "pool_forward returned 5"),
    ],
)
def test_a_fault_is_named_alike_at_every_size_and_offset(planted, fault, headline):
    subject = planted(fault)
    cases = [case((1, 1, n), "int8", backward=True, offset=offset) for n, offset in ((1, 0), (7, 3), (4096, 1))]
    answers = [subject.answer(each) for each in cases]
    assert [(answer.trouble, answer.headline) for answer in answers] == [("crashed", headline)] * 3
    assert len({answer.origin for answer in answers}) == 1


def test_different_faults_have_different_origins(planted):
    faults = ("writes-after", "writes-before", "reads-after", "changes-x", "null", "exits", "returns")
    assert len({planted(fault).answer(case()).origin for fault in faults}) == len(faults)


def test_a_failure_shows_what_was_printed(planted):
    assert planted("returns").answer(case()).detail.startswith("pool_forward returned 5\nmy reason")


@pytest.mark.parametrize("habit", ["none", "forks", "closes", "floods", "declines-unaligned"])
def test_a_right_kernel_gives_its_tensors(planted, habit):
    subject = planted(habit)
    for given in (case(backward=True, offset=1), case((2, 3, 300, 300), "float64", True), case(dtype="float16")):
        assert_copies(subject.answer(given), given)


def test_a_declined_gradient_keeps_the_forward_result(planted):
    subject = planted("none")
    declined, forward_only = (subject.answer(case(kind=kind, backward=True)) for kind in ("min", "max"))
    assert (declined.trouble, list(declined.tensors)) == ("unsupported", [])
    assert (forward_only.trouble, list(forward_only.tensors)) == ("unsupported", ["y"])


def test_both_poisons_are_used_and_the_result_that_differs_is_kept(planted):
    answer = planted("adds-to-junk").answer(case())
    (repeat,) = answer.repeats
    assert (answer.poison, answer.tensors["y"].array.tolist()) == (0x7B, [[[1, 2, 3, 4, 5]]])
    assert repeat.poison == 0xFF and np.isnan(repeat.tensors["y"].array).all()


def test_buffers_start_at_the_cases_offset(planted):
    subject = planted("unaligned-writes-after")
    assert [subject.answer(case(offset=offset)).trouble for offset in (2, 3)] == [None, "crashed"]


def test_a_promised_alignment_is_kept_and_a_hang_is_ended(planted):
    assert planted("needs-32").answer(case()).trouble == "crashed"
    with copying(align=32, timeout=0.5) as plant:
        assert_copies(plant("needs-32").answer(given := case(offset=3)), given)
        assert plant("copies-too-much").answer(case()).headline == "pool_forward wrote past the end of y"
        subject = plant("hangs")
        assert [subject.answer(case((1, 1, n))).headline for n in (9, 8)] == ["no result in 0.5 seconds", ""]


def test_earlier_and_interposed_calls_are_made(planted):
    subject, short = planted("stale"), case((1, 1, 3))
    assert_copies(subject.answer(given := case(backward=True)), given)
    after = subject.answer(case(earlier=(short,)))
    assert after.tensors["y"].array.tolist() != given.x.tolist() == after.repeats[0].tensors["y"].array.tolist()
    assert subject.answer(case(backward=True, interposed=short)).tensors["dx"].array.tolist() != given.dy.tolist()
    subject.restart()
    assert_copies(subject.answer(given), given)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({"kernel": (6, 4)}, "0 000 0 1 2 6"),
        ({"global_pool": True}, "1 000 0 1 2 6"),
        ({"output_size": (3, 3)}, "2 110 0 1 2 2"),
        ({"output_size": (1, None)}, "2 110 0 1 2 6"),
        ({"output_size": (3, 3), "rules": {"adaptive": "fixed"}}, "2 100 0 1 2 2"),
    ],
)
def test_the_struct_says_which_windows_were_asked_for(planted, options, fields):
    given = case((1, 1, 6, 4), op=Pool("avg", dialect="torch", **options))
    assert planted("describes").answer(given).detail.splitlines()[1] == fields


def test_the_reference_page_has_every_field_of_the_struct():
    struct = re.sub(r"(?s)/\*.*?\*/", "", HEADER.read_text()).partition("typedef struct")[2].partition("}")[0]
    rows = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/c-interface.md").read_text().partition("## poolcli_case")[2])
    assert sorted(re.findall(r"\w+", " ".join(rows))) == sorted(re.findall(r"(\w+)(?:\[3\])?[,;]", struct))

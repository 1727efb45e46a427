"""`make test-mutants`: default runs against every planted fault, on five seeds. `--explain` also shrinks each."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from poolcli.fuzzing.campaign import Campaign
from poolcli.fuzzing.library import compiled
from poolcli.fuzzing.outcome import judged
from poolcli.judging.tolerance import Tolerance
from poolcli.suites.generate import Design
from poolcli.suites.recipe import Recipe

FOLDER = Path(__file__).parent
SOURCES = [str(path) for path in sorted(FOLDER.glob("*.c"))]
FAULTS = [json.loads(line) for line in (FOLDER / "faults.jsonl").read_text().splitlines()]
NEEDS = sorted({json.dumps(fault["needs"], sort_keys=True) for fault in FAULTS})


@contextlib.contextmanager
def planted(kernel, fault):
    """The kernel reads its fault from the environment of its process."""
    kernel.stop()
    os.environ["POOL_FAULT"] = fault
    try:
        yield kernel
    finally:
        del os.environ["POOL_FAULT"]


def hunt(kernel, needs, seed):
    """For the right kernel and each fault with these needs, the cases of a default run that fail: at most the first.

    A case is judged only where the answer is not the right kernel's, which spares nearly all the time.
    """
    cases, firsts = list(Design(Recipe.of(dialect="torch", seed=seed, **json.loads(needs))).cases()), {}
    with planted(kernel, "none"):
        right = [kernel.answer(case) for case in cases]
    firsts["none"] = next((case for case, answer in zip(cases, right, strict=True) if fails(case, answer)), None)
    for fault in (fault["name"] for fault in FAULTS if fault["needs"] == json.loads(needs)):
        with planted(kernel, fault):
            pairs = sorted(zip(cases, right, strict=True), key=lambda pair: pair[0].work)
            answers = ((case, kernel.answer(case), usual) for case, usual in pairs if not usual.trouble)
            firsts[fault] = next(
                (c for c, answer, usual in answers if bits(answer) != bits(usual) and fails(c, answer)), None
            )
    return firsts


def bits(answer):
    return answer.trouble, [tensor.array.tobytes() for tensor in answer.tensors.values()]


def fails(case, answer):
    assert "returned 2" not in answer.detail, "the kernel does not know this fault"
    return judged(case, answer, Tolerance()).failed


def explain(kernel, seed):
    for fault in FAULTS:
        with planted(kernel, fault["name"]):
            report = Campaign(kernel, Recipe.of(dialect="torch", seed=seed, **fault["needs"]), fail_fast=True).run()
        told = [each.cause for each in report.explanations] or report.finding.outcome.detail.splitlines()[:1]
        print(f"{fault['name']}: {report.failure} {told}\n    {fault['about']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(5))
    parser.add_argument("--explain", action="store_true")
    arguments, is_sound = parser.parse_args(), True
    with compiled(SOURCES, None, backward=True, timeout=60) as kernel:
        for seed in arguments.seeds:
            found = [item for needs in NEEDS for item in hunt(kernel, needs, seed).items()]
            alarms, missed = (
                [c for name, c in found if name == "none" and c],
                [n for n, c in found if n != "none" and not c],
            )
            print(f"seed {seed}: caught {len(FAULTS) - len(missed)} of {len(FAULTS)}", *missed, *alarms, flush=True)
            is_sound &= not (alarms or missed)
            if arguments.explain:
                explain(kernel, seed)
    return not is_sound


if __name__ == "__main__":
    sys.exit(main())

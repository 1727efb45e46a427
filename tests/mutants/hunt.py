"""`make test-mutants`: default runs against every planted fault, on five seeds. `--explain` also shrinks each."""

import argparse
import contextlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from poolcli.fuzzing.campaign import Campaign
from poolcli.fuzzing.outcome import judged
from poolcli.generation.design import Design
from poolcli.generation.space import CaseSpace
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.library import compiled

FOLDER = Path(__file__).parent
SOURCES = [str(path) for path in sorted(FOLDER.glob("*.c"))]
FAULTS = [json.loads(line) for line in (FOLDER / "faults.jsonl").read_text().splitlines()]
PINS = sorted({json.dumps({k: v for k, v in fault["needs"].items() if k != "backward"}) for fault in FAULTS})


@contextlib.contextmanager
def planted(kernel, fault):
    """The kernel reads its fault from the environment of its process."""
    kernel.stop()
    os.environ["POOL_FAULT"] = fault
    try:
        yield kernel
    finally:
        del os.environ["POOL_FAULT"]


def hunt(kernel, pins, seed):
    """The cases of a default run that fail the right kernel, and the faults with these pins that pass it.

    A case is judged only where the answer is not the right kernel's, which spares nearly all the time.
    """
    design = Design(CaseSpace.of(dialect="torch", seed=seed, backward=True, **json.loads(pins)))
    cases = sorted(design.cases(), key=lambda case: case.work)
    with planted(kernel, "none"):
        supported = [(case, answer) for case in cases if (answer := kernel.answer(case)).trouble != "unsupported"]
    missed, forward = [], [(replace(case, dy=None), answer) for case, answer in supported]
    for fault in FAULTS:
        needs = dict(fault["needs"])
        runs = supported if needs.pop("backward", False) else forward
        if needs == json.loads(pins):
            with planted(kernel, fault["name"]):
                answers = ((case, kernel.answer(case), right) for case, right in runs)
                if not any(differs(answer, right) and fails(case, answer) for case, answer, right in answers):
                    missed.append(fault["name"])
    return [case for case, answer in supported if fails(case, answer)], missed


def differs(answer, right):
    return answer.trouble or any(
        t.array.tobytes() != right.tensors[n].array.tobytes() for n, t in answer.tensors.items()
    )


def fails(case, answer):
    assert "returned 2" not in answer.detail, "the kernel does not know this fault"
    return judged(case, answer, Tolerance()).failed


def explain(kernel, seed):
    for fault in FAULTS:
        with planted(kernel, fault["name"]):
            report = Campaign(kernel, CaseSpace.of(dialect="torch", seed=seed, **fault["needs"]), fail_fast=True).run()
        told = [each.cause for each in report.explanations] or report.finding.outcome.detail.splitlines()[:1]
        print(f"{fault['name']}: {report.failure} {told}\n    {fault['about']}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(5))
    parser.add_argument("--explain", action="store_true")
    arguments, is_sound = parser.parse_args(), True
    with compiled(SOURCES, None, backward=True, timeout=60) as kernel:
        for seed in arguments.seeds:
            found = [hunt(kernel, pins, seed) for pins in PINS]
            alarms, missed = ([item for pair in found for item in pair[side]] for side in (0, 1))
            print(f"seed {seed}: caught {len(FAULTS) - len(missed)} of {len(FAULTS)}", *missed, *alarms, flush=True)
            is_sound &= not (alarms or missed)
            if arguments.explain:
                explain(kernel, seed)
    return not is_sound


if __name__ == "__main__":
    sys.exit(main())

"""`make test-mutants`: the cases of a default run against every planted fault, on five seeds.

The search was tuned on these faults, so they are a regression suite, and say nothing about faults that it has not seen.
"""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

from poolcli.findings.campaign import Campaign
from poolcli.fuzzing.outcome import judged
from poolcli.fuzzing.search import Search, SearchLimits
from poolcli.generation.space import CaseSpace
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.opening import opened

FOLDER = Path(__file__).parent
SOURCES = [str(path) for path in sorted(FOLDER.glob("*.c"))]
FAULTS = {fault["name"]: fault for fault in map(json.loads, (FOLDER / "faults.jsonl").read_text().splitlines())}


def kernel():
    return opened(c=SOURCES, timeout=60, traced=True)


def plain_space(seed):
    return CaseSpace.of(is_broad=True, backward=None, dialect="torch", seed=seed)


@contextlib.contextmanager
def planted(subject, fault):
    """The kernel reads its fault from the environment of its process."""
    os.environ["POOL_FAULT"] = fault
    subject.restart()
    try:
        yield
    finally:
        del os.environ["POOL_FAULT"]


def hunt(subject, seed):
    """The cases of a default run that fail the right kernel, and the faults that pass it.

    The run is made once, on the right kernel. A faulty one is judged only where its answer is another, which spares
    nearly all the time. If none of those fails, it gets the run of its own, which its code steers elsewhere.
    """
    with planted(subject, "none"):
        search = Search(subject, plain_space(seed), Tolerance(), SearchLimits(jobs=os.cpu_count()))
        search.run()
        taken = sorted((entry.blueprint for entry in search.log.of("passed")), key=cost)
        answered = [(case := each.case("case"), subject.answer(case)) for each in taken]
    missed = []
    for fault in FAULTS:
        with planted(subject, fault):
            answers = ((case, subject.answer(case), right) for case, right in answered)
            if any(differs(answer, right) and fails(case, answer) for case, answer, right in answers):
                continue
            own = Search(subject, plain_space(seed), Tolerance(), SearchLimits(fail_fast=True, jobs=os.cpu_count()))
            own.run()
            if not own.failures:
                missed.append(fault)
    return [failure.blueprint.case("alarm") for failure in search.failures], missed


def cost(blueprint):
    return blueprint.work


def differs(answer, right):
    results = ((tensor.array, right.tensors[name].array) for name, tensor in answer.tensors.items())
    return answer.trouble != right.trouble or answer.repeats or any(a.tobytes() != b.tobytes() for a, b in results)


def fails(case, answer):
    assert "returned 2" not in answer.detail, "the kernel does not know this fault"
    return judged(case, answer, Tolerance()).failed


def explain(subject, seed, faults):
    for fault in faults or FAULTS:
        with planted(subject, fault):
            report = Campaign(plain_space(seed)).run(subject)
        print(f"{fault}: {FAULTS[fault]['about']}", *report.unhandled, flush=True)
        for finding in report.findings:
            print("   ", finding.case, finding.when, [each.cause for each in finding.explanations], flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(5))
    parser.add_argument("--explain", nargs="*", metavar="FAULT", help="Instead, make a whole run on each of these.")
    arguments, is_sound = parser.parse_args(), True
    with kernel() as subject:
        for seed in arguments.seeds:
            if arguments.explain is not None:
                explain(subject, seed, arguments.explain)
                continue
            alarms, missed = hunt(subject, seed)
            print(f"seed {seed}: caught {len(FAULTS) - len(missed)} of {len(FAULTS)}", *missed, *alarms, flush=True)
            is_sound &= not (alarms or missed)
    return not is_sound


if __name__ == "__main__":
    sys.exit(main())

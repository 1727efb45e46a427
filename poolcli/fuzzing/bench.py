"""Times a subject, once it has given the right answer."""

import statistics

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core.plan import Plan
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.fuzzing.replay import with_explanation
from poolcli.generation import data
from poolcli.judging.tolerance import Tolerance
from poolcli.pool import Pool, edited
from poolcli.subjects.subject import Subject


def verified_seconds(
    subject: Subject, op: Pool, plan: Plan, backward: bool, tolerance: Tolerance, repeat: int
) -> tuple[Outcome, float | None]:
    """The median time in its own code, or None with the outcome that went wrong."""
    rng = np.random.default_rng(0)
    x, dy = data.draw_x(rng, plan, "plain"), data.draw_dy(rng, plan) if backward else None
    case, seconds = Case(edited(op, dims=len(plan.axes)), x, dy), list[float]()
    outcome = with_explanation(judged(case, subject.answer(case), tolerance))
    while outcome.kind == "passed" and len(seconds) < repeat:
        answer = subject.answer(case)
        outcome = judged(case, answer, tolerance) if answer.trouble else outcome
        seconds.append(answer.seconds.get("dx" if backward else "y", 0.0))
    return outcome, max(statistics.median(seconds), 1e-9) if outcome.kind == "passed" else None

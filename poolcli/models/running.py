"""Runs a model's pool on a subject, at the pool's own shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes
from poolcli.core.dtypes import TYPES, Array, DType, Shape
from poolcli.core.spelling import option, spell_shape
from poolcli.errors import PoolError
from poolcli.explaining.report import Explanation
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.fuzzing.replay import with_explanation
from poolcli.judging.tolerance import Tolerance
from poolcli.models.model import FoundPool
from poolcli.models.portable import float_meaning
from poolcli.pool import Pool
from poolcli.subjects.subject import Subject

_MAX_ELEMENTS = 2**28
_AS_FLOATS = "it declines the quantised pool, so the float32 pool was run"


@dataclass(frozen=True)
class SubjectVerdict:
    """How a subject did on one pool.

    verdict: "pass", "fail" or "inconclusive". A pool that the subject declines is inconclusive.
    outcome: What came of it, as `fuzz` counts cases: "passed", "wrong", "crashed", "unsupported" and so on.
    data: "activations" if it ran on what reaches the pool, and "generated" otherwise.
    detail: What went wrong, and whatever the run left out.
    """

    verdict: str
    outcome: str
    data: str
    detail: str = ""
    explanations: list[Explanation] = field(default_factory=list)

    def noting(self, remark: str) -> "SubjectVerdict":
        return replace(self, detail=f"{self.detail}; {remark}" if self.detail else remark)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"explanations": [each.as_json() for each in self.explanations]}


class Runner:
    """Equal pools on generated data are run once.

    A subject without quantised pools gets the float node that the model holds, as a runtime would.
    """

    def __init__(self, subject: Subject, tolerance: Tolerance) -> None:
        self._subject, self._tolerance = subject, tolerance
        self._verdicts: dict[tuple[Pool, tuple[Shape, ...], DType], SubjectVerdict] = {}

    def on_activations(self, pool: FoundPool, x: Array) -> SubjectVerdict:
        assert pool.op is not None
        verdict = self._verdict(pool.op, iter([x]), "activations")
        if verdict.outcome == "unsupported" and pool.float_op:
            dequantised = (x.astype(np.float32) - (pool.op.zero_point or 0)) * np.float32(pool.op.scale or 1)
            return self._verdict(pool.float_op, iter([dequantised]), "activations").noting(_AS_FLOATS)
        return verdict

    def on_generated(self, pool: FoundPool, shapes: Sequence[Shape]) -> SubjectVerdict:
        assert pool.op is not None
        if max(map(math.prod, shapes)) > _MAX_ELEMENTS:
            raise PoolError(f"its input has over {_MAX_ELEMENTS} elements; give a smaller {option('shape')} to run it")
        verdict = self._generated(pool.op, tuple(shapes), pool.element)
        if verdict.outcome == "unsupported" and pool.float_op:
            return self._generated(pool.float_op, tuple(shapes), TYPES["float32"].dtype).noting(_AS_FLOATS)
        return verdict

    def _generated(self, op: Pool, shapes: tuple[Shape, ...], dtype: DType) -> SubjectVerdict:
        if (op, shapes, dtype) not in self._verdicts:
            inputs = (x for shape in shapes for x in _inputs(shape, dtype))
            self._verdicts[op, shapes, dtype] = self._verdict(op, inputs, "generated")
        return self._verdicts[op, shapes, dtype]

    def _verdict(self, op: Pool, inputs: Iterator[Array], data: str) -> SubjectVerdict:
        """The first failure. Else a shape passes if one of its inputs does, and the pool if all its shapes do."""
        by_shape: dict[Shape, Outcome] = {}
        for x in inputs:
            case = Case(float_meaning(op, x.dtype), x)
            outcome = judged(case, self._subject.answer(case), self._tolerance)
            if outcome.failed:
                report = with_explanation(outcome).report
                return SubjectVerdict(
                    "fail", outcome.kind, data, _detail(outcome), [] if report is None else report.explanations
                )
            if x.shape not in by_shape or by_shape[x.shape].kind == "inconclusive" or outcome.kind == "unsupported":
                by_shape[x.shape] = outcome
        for outcome in by_shape.values():
            if outcome.kind != "passed":
                return SubjectVerdict("inconclusive", outcome.kind, data, outcome.detail)
        cautions = (
            caution for each in by_shape.values() if each.report is not None for caution in each.report.cautions
        )
        return SubjectVerdict("pass", "passed", data, "; ".join(cautions))


def _inputs(shape: Shape, dtype: DType) -> Iterator[Array]:
    """Mixed signs, and then values on one side of zero, where padding and divisors show."""
    rng, element = np.random.default_rng(0), dtypes.element(dtype)
    if element.is_float:
        x = rng.standard_normal(shape, np.float32)
        yield from (dtypes.convert(each, dtype) for each in (x, -1 - np.abs(x)))
    else:
        lowest, largest = int(element.lowest), int(element.largest)
        for low, high in ((lowest, largest), (lowest, (3 * lowest + largest) // 4), (largest - largest // 4, largest)):
            yield rng.integers(low, high, shape, dtype, endpoint=True)


def _detail(outcome: Outcome) -> str:
    mismatches = outcome.report.mismatches if outcome.report is not None else []
    where = f"on {spell_shape(outcome.case.x.shape)}"
    for mismatch in mismatches[:1]:
        if (worst := mismatch.worst) is None:
            shapes = f"{spell_shape(mismatch.shape)}, not {spell_shape(mismatch.expected_shape)}"
            return f"{where}, {mismatch.tensor} is {shapes}"
        return f"{where}, {outcome.detail}; the worst is {worst.actual:.7g}, not {worst.expected:.7g}"
    return f"{where}, {outcome.detail}"

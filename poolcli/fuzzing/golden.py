"""Runs golden cases on a backend."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poolcli.casefiles.fixtures import Fixture
from poolcli.compute.backends import Backend
from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import Array
from poolcli.core.spelling import spell_shape
from poolcli.core.tasks import RESULTS
from poolcli.dialects import DIALECTS
from poolcli.errors import DeviceError, MalformedValue, PoolError
from poolcli.judging.judge import Judge
from poolcli.judging.mismatch import Element, worst_of
from poolcli.judging.tolerance import Comparison, Tolerance
from poolcli.pool import Pool, edited
from poolcli.request.resolve import resolve, resolve_unpool
from poolcli.tensors.blocks import ArraySink, Source

_FROM_REFERENCE = ", float64 reference"


@dataclass(frozen=True)
class Failure:
    message: str
    tensor: str | None = None
    worst: Element | None = None


def run_case(case: Fixture, backend: Backend, *, strict: bool = False) -> list[Failure]:
    """What is wrong with the backend's answers. A malformed case is an error, not a failure."""
    with case.naming_errors():
        notation.choice("dialect", case.need("dialect"), DIALECTS)
        if "refused" in case.fields:
            return list(_refusal(case))
        if "ops" in case.fields:
            return list(_shapes(case))
        return list(_values(case, backend, strict))


def _refusal(case: Fixture) -> Iterator[Failure]:
    options = case.options(case.need("op"))
    options["strict"] = True
    shape, dtype = notation.shape(case.need("shape")), dtypes.named(case.need("dtype"))
    try:
        resolve(Pool(**options), shape, dtype)
    except MalformedValue:  # it would be refused whatever the framework does, and the case could never fail
        raise
    except PoolError:
        return
    yield Failure(f"accepted, but should be refused: {case.fields['refused']}")


def _shapes(case: Fixture) -> Iterator[Failure]:
    ops, shape, expected = (
        case.need("ops"),
        notation.shape(case.need("shape")),
        notation.shape(case.need("output_shape")),
    )
    if not isinstance(ops, list) or not ops:
        raise PoolError('"ops" must be a list of at least one op')
    for op in [Pool(**case.options(op)) for op in ops]:
        try:
            shape = op.output_shape(shape)
        except PoolError as error:
            yield Failure(f"refused: {error}")
            return
    if shape != expected:
        yield Failure(f"the output shape is {spell_shape(shape)}, expected {spell_shape(expected)}")


def _values(case: Fixture, backend: Backend, strict: bool) -> Iterator[Failure]:
    op = case.op()
    op = edited(op, strict=True) if strict else op
    expected = {name: case.tensor(name) for name in RESULTS if name in case.fields}
    if not any(tensor.array.size for tensor in expected.values()):
        raise PoolError(f"the case has nothing to compare; add one of {', '.join(RESULTS)}")
    x, given = case.tensor("x"), Tolerance(case.fields.get("atol"), case.fields.get("rtol"))
    gradient, element = case.gradient() if "dx" in expected else Gradient(), dtypes.element(x.dtype)
    for name, tensor in expected.items():
        try:
            actual = _compute(name, op, x, gradient, tensor, backend, with_indices="indices" in expected)
        except DeviceError:
            raise
        except PoolError as error:
            yield Failure(f"{name} was refused: {error}", name)
            continue
        if actual.shape != tensor.shape:
            yield Failure(f"{name} has shape {spell_shape(actual.shape)}, expected {spell_shape(tensor.shape)}", name)
            continue
        values = dtypes.numbers(tensor.whole())
        exact = op.kind in ("max", "min") and name != "dx" and (name != "mask" or dict(op.rules).get("ties") != "split")
        usual = 0 if exact else element.recorded_tolerance
        bound = Tolerance(usual, usual).bound(values, values)
        comparison = Comparison(
            dtypes.numbers(actual), values, bound if name == "indices" else given.bound(values, bound)
        )
        wrong = comparison.wrong(element)
        if wrong.any() and str(case.fields["source"]).endswith(_FROM_REFERENCE) and given.is_derived:
            # These hold sums that cancel or overflow, which only a derived bound does justice to.
            judge = Judge(x, {name: Source.of(actual, name)}, gradient, answers={name: tensor})
            wrong &= not judge.passes(resolve(op, x.shape, x.dtype), name)
        if wrong.any():
            worst = worst_of(comparison, wrong, tensor.shape)[1]
            yield Failure(
                f"{np.count_nonzero(wrong)} of {wrong.size} elements of {name} differ; worst at "
                f"{name}{list(worst.position)}: expected {worst.expected}, got {worst.actual}",
                name,
                worst,
            )


def _compute(
    name: str, op: Pool, x: Source, gradient: Gradient, expected: Source, backend: Backend, with_indices: bool
) -> Array:
    if name != "unpooled":
        task = RESULTS["indices" if name == "y" and with_indices else name].task  # some frameworks take more then
        return Job(resolve(op, x.shape, x.dtype, task), backend).result(name, x, gradient)
    y, indices = (
        Source.of(_compute(part, op, x, gradient, expected, backend, True), part) for part in ("y", "indices")
    )
    result = ArraySink.new(expected.shape, x.dtype)
    Job(resolve_unpool(op, y.shape, y.dtype, expected.shape), backend).unpool(y, indices, result)
    return result.array

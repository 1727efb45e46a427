"""Runs golden cases on a backend."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from poolcli import dtypes, notation
from poolcli.backends import Backend
from poolcli.dialects import DIALECTS
from poolcli.dtypes import Array
from poolcli.engine import LOSSES, Gradient, Job
from poolcli.errors import DeviceError, PoolError
from poolcli.notation import spell_shape
from poolcli.oracle.fixtures import RESULTS, Case
from poolcli.oracle.judge import TASKS, Comparison, Tolerance
from poolcli.oracle.mismatch import Element, worst_of
from poolcli.pool import Pool, edited
from poolcli.resolve import resolve, resolve_unpool
from poolcli.strict import Task
from poolcli.tensors import ArraySink, Source

# Recorded sums are held to t * (1 + |value|).
_RECORDED_TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3.2e-2}
_TASKS: dict[str, Task] = {**TASKS, "mask": "mask", "unpooled": "indices"}


@dataclass(frozen=True)
class Failure:
    message: str
    tensor: str | None = None
    worst: Element | None = None


def run_case(case: Case, backend: Backend, *, strict: bool = False) -> list[Failure]:
    """What is wrong with the backend's answers. A malformed case is an error, not a failure."""
    try:
        notation.choice("dialect", case.need("dialect"), DIALECTS)
        if "refused" in case.fields:
            return list(_refusal(case))
        if "ops" in case.fields:
            return list(_shapes(case))
        return list(_values(case, backend, strict))
    except DeviceError:
        raise
    except PoolError as error:
        raise PoolError(f"{case.path}, line {case.line}: {error}") from None


def _refusal(case: Case) -> Iterator[Failure]:
    options = case.options(case.need("op"))
    options["strict"] = True
    # A misspelt name would be refused too, and the case could never fail.
    Pool(kernel=1, **{key: options[key] for key in ("kind", "layout", "rules") if key in options})
    shape, dtype = notation.shape(case.need("shape")), dtypes.named(case.need("dtype"))
    try:
        resolve(Pool(**options), shape, dtype)
    except PoolError:
        return
    yield Failure(f"accepted, but should be refused: {case.fields['refused']}")


def _shapes(case: Case) -> Iterator[Failure]:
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


def _values(case: Case, backend: Backend, strict: bool) -> Iterator[Failure]:
    op = Pool(**case.options(case.need("op")))
    op = edited(op, strict=True) if strict else op
    expected = {name: case.tensor(name) for name in RESULTS if name in case.fields}
    if not any(tensor.array.size for tensor in expected.values()):
        raise PoolError(f"the case has nothing to compare; add one of {', '.join(RESULTS)}")
    x, given = case.tensor("x"), Tolerance(case.fields.get("atol"), case.fields.get("rtol"))
    gradient = _gradient(case) if "dx" in expected else Gradient()
    for name, tensor in expected.items():
        try:
            actual = _compute(name, op, x, gradient, tensor, backend)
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
        usual = 0 if exact else _RECORDED_TOLERANCE[dtypes.name_of(x.dtype)]
        bound = Tolerance(usual, usual).bound(values, values)
        comparison = Comparison(
            dtypes.numbers(actual), values, bound if name == "indices" else given.bound(values, bound)
        )
        if (wrong := comparison.wrong(x.dtype)).any():
            worst = worst_of(comparison, wrong, tensor.shape)[1]
            yield Failure(
                f"{np.count_nonzero(wrong)} of {wrong.size} elements of {name} differ; worst at "
                f"{name}{list(worst.position)}: expected {worst.expected}, got {worst.actual}",
                name,
                worst,
            )


def _gradient(case: Case) -> Gradient:
    if "loss" in case.fields and "dy" not in case.fields:
        return Gradient(loss=notation.choice("loss", case.fields["loss"], LOSSES))
    return Gradient(case.tensor("dy"))


def _compute(name: str, op: Pool, x: Source, gradient: Gradient, expected: Source, backend: Backend) -> Array:
    plan = resolve(op, x.shape, x.dtype, _TASKS[name])
    job = Job(plan, backend)
    result = ArraySink.new(plan.input_shape if name in ("dx", "mask") else plan.output_shape, x.dtype)
    if name == "dx":
        job.backward(x, gradient, result)
    elif name == "mask":
        job.mask(x, result)
    elif name == "y":
        job.forward(x, result)
    else:
        indices = ArraySink.new(plan.output_shape, dtypes.INDEX)
        job.forward(x, result, indices)
        if name == "indices":
            return indices.array
        y, result = Source.of(result.array, "y"), ArraySink.new(expected.shape, x.dtype)
        unpooling = Job(resolve_unpool(op, y.shape, y.dtype, expected.shape), backend)
        unpooling.unpool(y, Source.of(indices.array, "indices"), result)
    return result.array

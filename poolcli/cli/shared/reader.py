"""Opens a command's tensors under the options that say how."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

from poolcli.cli.shared import output
from poolcli.cli.shared.options import Function, dtype_option, option, stack
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import spell_shape
from poolcli.core.tasks import Task
from poolcli.errors import PoolError
from poolcli.pool import Pool
from poolcli.request.resolve import resolve
from poolcli.tensors.blocks import Source
from poolcli.tensors.reading import open_tensor
from poolcli.tensors.stored import Assumed, Stored


@dataclass
class Reader:
    """Opens a command's tensors under its --read-as, --dtype and --input-shape."""

    read_as: DType | None
    dtype: DType | None
    input_shape: Shape | None = None
    label: DType | None = None  # how results are labelled: bfloat16 goes back in the type it came in
    paths: list[str] = field(default_factory=list)  # of all that it has opened
    notes: list[str] = field(default_factory=list)  # the shape and the type that each text was read as
    _lacks_shape: bool = False

    def input(self, path: str) -> Source:
        stored = self._open(path, Assumed(self.read_as, self.dtype))
        stored = stored if self.input_shape is None else stored.shaped(self.input_shape)
        self._lacks_shape = stored.is_flat and stored.array.ndim == 1 and self.input_shape is None
        source = stored.source(self.read_as, self.dtype)
        if dtypes.is_opaque(source.dtype) and dtypes.is_opaque(self.read_as) and stored.array.dtype.kind in "iu":
            self.label = stored.array.dtype
        return self._noted(stored, source)

    def plan(self, op: Pool, x: Source, task: Task) -> Plan:
        try:
            return resolve(op, x.shape, x.dtype, task)
        except PoolError as error:
            if self._lacks_shape:
                raise PoolError(f"{error}; X was read as one row, so it may need --input-shape") from None
            raise

    def companion(self, path: str | None, shape: Shape, dtype: DType) -> Source | None:
        """Another tensor of values, with the shape and the type to take if its file has none.

        --read-as applies unless it is plainly floats already.
        """
        if path is None:
            return None
        stored = self._open(path, Assumed(self.read_as, dtype, beside_input=True)).expecting(shape)
        found = stored.array.dtype
        if found == dtypes.OPAQUE and dtypes.is_opaque(self.dtype):
            return self._noted(stored, stored.source(self.dtype))
        opaque = self.read_as is not None and found.kind != "f" and found.itemsize == self.read_as.itemsize
        read_as = self.read_as if opaque and stored.names_type and not dtypes.is_opaque(found) else None
        return self._noted(stored, stored.source(read_as))

    def indices(self, path: str | None, shape: Shape) -> Source | None:
        if path is None:
            return None
        stored = self._open(path, Assumed(dtype=dtypes.INDEX, beside_input=True)).expecting(shape)
        if stored.is_flat and 0 < 2 * stored.array.size == math.prod(shape) and stored.array.max() >= 2**32:
            raise PoolError(f"{stored.name} seems to hold int32 indices; raw indices must be int64, so widen them")
        return self._noted(stored, stored.source())

    def _noted(self, stored: Stored, source: Source) -> Source:
        if stored.is_text:
            self.notes.append(f"read {stored.name} as {spell_shape(source.shape)} {source.dtype.name}")
        return source

    def _open(self, path: str, assumed: Assumed) -> Stored:
        if path == "-" and path in self.paths:
            raise PoolError("only one tensor can come from standard input; give the others as files")
        self.paths.append(path)
        return open_tensor(path, assumed)


def reading(function: Function) -> Function:
    """Adds --dtype, --read-as and --input-shape, and passes a `reader`."""

    @functools.wraps(function)
    def gather(read_as: DType | None, dtype: DType | None, input_shape: str | None, **arguments: Any) -> Any:
        shape = None if input_shape is None else notation.shape(input_shape)
        reader = Reader(read_as, dtype, shape)
        status = function(reader=reader, **arguments)
        if not arguments.get("quiet"):  # The notes come last, so that a refusal stays one line.
            for note in reader.notes:
                output.note(note)
        return status

    return stack(
        dtype_option("--dtype", section="Input", help="Convert the input: float16/32/64, bfloat16, [u]int8/16/32/64."),
        dtype_option(
            "--read-as", section="Input", help="The type of the input's bytes: a raw dump, or bfloat16 as V2 or u2."
        ),
        option("--input-shape", metavar="SHAPE", section="Input", help="The shape of a flat input, as in 1,3,8,8."),
    )(gather)

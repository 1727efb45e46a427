"""Translating a pool, and auditing a model."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

from numpy.typing import DTypeLike

from poolcli.core import dtypes, notation
from poolcli.pool import Pool, require_pool

if TYPE_CHECKING:
    from poolcli.models.audit import Audit
    from poolcli.translation.translation import Translation


def translate(
    op: Pool, shape: Sequence[int], to: str, *, dtype: DTypeLike | None = None, backward: bool = False
) -> "Translation":
    """The simplest way to get the same `y`, and with `backward` the same `dx`, in the dialect `to`, for this shape."""
    from poolcli.translation.target import Target
    from poolcli.translation.translation import Translation

    target = Target.named(to, notation.flag("backward", backward))
    element = None if dtype is None else dtypes.named(dtype)
    return Translation.of(require_pool(op), notation.shape(shape), element, target)


def audit(
    model: str | PathLike[str], *, to: str | Sequence[str] = (), shape: Mapping[str, Sequence[int]] | None = None
) -> "Audit":
    """Every pooling node of an ONNX model, with its hazards and its translation into each dialect in `to`.

    `shape` gives the sizes of inputs, or of any other values, by name.
    """
    from poolcli.models.audit import Audit

    return Audit.of(model, to, {} if shape is None else shape)

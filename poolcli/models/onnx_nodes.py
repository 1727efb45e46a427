"""An ONNX pooling node as a request in the onnx dialect."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from poolcli.core import dtypes
from poolcli.core.dtypes import DType, Shape
from poolcli.core.options import QUANTISING
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.pool import Pool

KINDS = {
    **dict.fromkeys(("MaxPool", "GlobalMaxPool", "NhwcMaxPool"), "max"),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool", "QLinearAveragePool", "QLinearGlobalAveragePool"), "avg"),
    **dict.fromkeys(("LpPool", "GlobalLpPool"), "lp"),
}
CODE_INPUTS = ("scale", "zero_point", "output_scale", "output_zero_point")  # of a QLinear pool, after the tensor
_AUTO_PADS = {"SAME_UPPER": "same", "SAME_LOWER": "same-lower", "VALID": "valid"}

Sizes = tuple[int | str | None, ...]  # a dynamic size is its name, or None


@dataclass(frozen=True)
class PoolNode:
    name: str
    op_type: str
    within: tuple[str, ...]  # the subgraphs and functions around it, outermost first
    attributes: Mapping[str, Any]
    input: str
    sizes: Sizes | None = None  # None if even the rank is unknown
    dtype: str | None = None
    codes: Mapping[str, Any] = field(default_factory=dict)  # None for one that is no constant inside the file

    @property
    def channels_last(self) -> bool:
        return self.op_type == "NhwcMaxPool" or bool(self.attributes.get("channels_last"))

    @property
    def shape(self) -> Shape | None:
        """None if a pooled size is dynamic. Batch and channels change no window, so 1 stands in for them."""
        if self.sizes is None:
            return None
        pooled = self.sizes[1:-1] if self.channels_last else self.sizes[2:]
        if not all(isinstance(size, int) for size in pooled):
            return None
        return tuple(size if isinstance(size, int) else 1 for size in self.sizes)

    @property
    def element(self) -> DType:
        quantised = self.op_type.startswith(("QLinear", "Nhwc"))
        unsigned = any(isinstance(code, int) and code > 127 for code in self.codes.values())
        return dtypes.named(self.dtype or ("uint8" if unsigned else "int8" if quantised else "float32"))

    def op(self) -> Pool:
        given, kind = self.attributes, KINDS[self.op_type]
        options: dict[str, Any] = {name: self.codes.get(name) for name in QUANTISING}
        options |= {"layout": "channels-last"} if self.channels_last else {}
        options |= {"power": given.get("p", 2)} if kind == "lp" else {}
        options |= {"rules": {"index": "column"}} if given.get("storage_order") else {}
        if "Global" in self.op_type:
            return Pool(kind, global_pool=True, dialect="onnx", **options)
        if not (kernel := given.get("kernel_shape")):
            raise PoolError("it has no kernel_shape; export the model again")
        if self.sizes is not None and isinstance(kernel, list) and len(kernel) != len(self.sizes) - 2:
            raise PoolError(f"its kernel_shape {quote(kernel)} does not fit its input's rank; check both")
        options |= {"count_include_pad": bool(given.get("count_include_pad"))} if kind == "avg" else {}
        numbers = kernel, given.get("strides") or None, self._padding(), given.get("dilations") or None
        return Pool(kind, *numbers, ceil_mode=bool(given.get("ceil_mode")), dialect="onnx", **options)

    def _padding(self) -> Any:
        mode, pads = self.attributes.get("auto_pad") or "NOTSET", self.attributes.get("pads") or []
        if not isinstance(mode, str) or mode not in ("NOTSET", *_AUTO_PADS):
            raise PoolError(f"its auto_pad is {quote(mode)}; make it NOTSET or one of {', '.join(_AUTO_PADS)}")
        if not isinstance(pads, list) or len(pads) % 2:
            raise PoolError(f"its pads are {quote(pads)}; give two for each axis")
        half = len(pads) // 2
        return _AUTO_PADS.get(mode) or list(zip(pads[:half], pads[half:], strict=True)) or 0

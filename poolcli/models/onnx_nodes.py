"""An ONNX pooling node as a request in the onnx dialect."""

import contextlib
from typing import Any

from poolcli.casefiles.onnx_extra import MICROSOFT, onnx
from poolcli.core.spelling import quote
from poolcli.dialects.onnx import AUTO_PADS
from poolcli.errors import PoolError
from poolcli.models.onnx_file import STANDARD, text
from poolcli.pool import Pool

_STANDARD_KINDS = {
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), "max"),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), "avg"),
    **dict.fromkeys(("LpPool", "GlobalLpPool"), "lp"),
}
_MICROSOFT_KINDS = {"NhwcMaxPool": "max", "QLinearAveragePool": "avg", "QLinearGlobalAveragePool": "avg"}
_PADDINGS = {auto_pad: padding for padding, auto_pad in AUTO_PADS.items()}


def kind_of(node: onnx.NodeProto) -> str | None:
    """None unless the node is one of the pooling operators that are understood."""
    kinds = _STANDARD_KINDS if node.domain in STANDARD else _MICROSOFT_KINDS if node.domain == MICROSOFT else {}
    return kinds.get(node.op_type) if node.input and node.output else None


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """An attribute without a value counts as left out."""
    attributes = {}
    for attribute in node.attribute:
        with contextlib.suppress(ValueError):
            value = onnx.helper.get_attribute_value(attribute)
            attributes[attribute.name] = text(value) if isinstance(value, bytes) else value
    return attributes


def op_of(node: onnx.NodeProto, kind: str) -> Pool:
    """Without the scales and zero points, which are inputs of the node."""
    given = attributes_of(node)
    options: dict[str, Any] = {"dialect": "onnx"}
    if node.op_type == "NhwcMaxPool" or given.get("channels_last"):
        options["layout"] = "channels-last"
    if kind == "lp":
        options["power"] = given.get("p", 2)
    if given.get("storage_order"):
        options["rules"] = {"index": "column"}
    if "Global" in node.op_type:
        return Pool(kind, global_pool=True, **options)
    if not (kernel := given.get("kernel_shape")) or not isinstance(kernel, list):
        raise PoolError("it has no kernel_shape with a number for each axis; export the model again")
    if kind == "avg":
        options["count_include_pad"] = bool(given.get("count_include_pad"))
    numbers = kernel, given.get("strides") or None, _padding(given), given.get("dilations") or None
    return Pool(kind, *numbers, ceil_mode=bool(given.get("ceil_mode")), **options)


def _padding(given: dict[str, Any]) -> Any:
    mode, pads = given.get("auto_pad") or "NOTSET", given.get("pads") or []
    if not isinstance(mode, str) or mode not in ("NOTSET", *_PADDINGS):
        raise PoolError(f"its auto_pad is {quote(mode)}; make it NOTSET or one of {', '.join(_PADDINGS)}")
    if not isinstance(pads, list) or len(pads) % 2:
        raise PoolError(f"its pads are {quote(pads)}; give two for each axis")
    half = len(pads) // 2
    return _PADDINGS.get(mode) or list(zip(pads[:half], pads[half:], strict=True)) or 0

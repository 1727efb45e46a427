"""A call in each framework's own function and parameter names, for a tensor in its default layout."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from poolcli.core.options import Options
from poolcli.core.plan import Plan


@dataclass(frozen=True)
class Spelled:
    function: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(self.keywords())})"

    def keywords(self) -> list[str]:
        return [f"{name}={value!r}".replace("'", '"') for name, value in self.arguments.items()]


class _Words:
    """A call's numbers, in the forms that frameworks ask for."""

    def __init__(self, op: Options, plan: Plan) -> None:
        self.op, self.plan, self.kind, self.dims = op, plan, op.kind, len(plan.axes)
        self.kernel, self.stride, self.dilation, self.lo, self.hi, self.out = (
            [getattr(axis, name) for axis in plan.axes] for name in ("kernel", "stride", "dilation", "lo", "hi", "out")
        )
        self.pairs = [[axis.lo, axis.hi] for axis in plan.axes]
        self.named = op.padding if op.padding in ("same", "same-lower") else None
        # Each of these is None where the framework's default will do.
        self.dilated = self.dilation if max(self.dilation) > 1 else None
        self.ceil = op.ceil_mode or None
        self.counts = op.count_include_pad
        self.excludes = None if self.counts is None else not self.counts
        self.power = None if op.kind != "lp" else int(plan.power) if plan.power % 1 == 0 else plan.power

    def by_axis(self, prefix: str, values: list[int]) -> dict[str, int]:
        return {f"{prefix}_{letter}": value for letter, value in zip("dhw"[-self.dims :], values, strict=True)}


def spelled(op: Options, plan: Plan) -> Spelled:
    return SPELLERS[op.dialect](_Words(op, plan))


def _said(function: str, **arguments: Any) -> Spelled:
    return Spelled(function, {name: value for name, value in arguments.items() if value is not None})


def _number(flag: bool | None) -> int | None:
    return None if flag is None else int(flag)


def _dfdx(w: _Words) -> Spelled:
    if w.op.kernel is None:
        return _said(f"{w.kind.title()}PoolGlobal")
    numbers = {"kernel": w.kernel[0], "stride": w.stride[0], "padding": w.lo[0], "dilation": w.dilation[0]}
    return _said("pool2d", Pool2DKind=w.kind.title(), **numbers)


def _etl(w: _Words) -> Spelled:
    groups = {"c": w.kernel, "s": w.stride, "p": w.lo}
    numbers = {f"{letter}{n}": value for letter, values in groups.items() for n, value in enumerate(values, 1)}
    return _said(f"{w.kind}_pool_{w.dims}d", **numbers)


def _jittor(w: _Words) -> Spelled:
    op = {"max": "maximum", "min": "minimum", "avg": "mean", "sum": "add"}[w.kind]
    if w.op.output_size is not None:
        return _said(f"Adaptive{w.kind.title()}Pool2d", output_size=tuple(w.out))
    numbers = {"kernel_size": tuple(w.kernel), "stride": tuple(w.stride), "padding": tuple(w.lo)}
    return _said("Pool", **numbers, ceil_mode=w.ceil, count_include_pad=w.counts, op=op)


def _mxnet(w: _Words) -> Spelled:
    shared = {"pool_type": w.kind, "p_value": w.power}
    if w.op.global_pool:
        return _said("Pooling", global_pool=True, **shared)
    numbers = {"kernel": w.kernel, "stride": w.stride, "pad": w.lo, "pooling_convention": w.ceil and "full"}
    return _said("Pooling", **numbers, count_include_pad=w.counts, **shared)


def _torch(w: _Words) -> Spelled:
    name = f"{w.kind}_pool{w.dims}d"
    if w.op.kernel is None and w.kind != "lp":
        return _said(f"adaptive_{name}", output_size=w.out)
    numbers = {"kernel_size": w.kernel, "stride": w.stride}
    if w.kind == "lp":  # lp_pool1d multiplies by its kernel_size, so that must be a number
        sizes = {key: tuple(values) if w.dims > 1 else values[0] for key, values in numbers.items()}
        return _said(name, norm_type=w.power, **sizes, ceil_mode=w.ceil)
    flags = {"ceil_mode": w.ceil, "count_include_pad": w.counts, "divisor_override": w.op.divisor}
    return _said(name, **numbers, padding=w.lo, dilation=w.dilated, **flags)


def _onnx(w: _Words) -> Spelled:
    name = {"max": "MaxPool", "avg": "AveragePool", "lp": "LpPool"}[w.kind]
    prefix, given, codes = "", w.plan.quantisation, {}
    if w.plan.requantises:
        prefix, codes = "QLinear", {"x_scale": given.scale, "x_zero_point": given.zero_point}
        codes |= {"y_scale": given.output_scale, "y_zero_point": given.output_zero_point}
    if w.op.global_pool:
        return _said(f"{prefix}Global{name}", p=w.power, **codes)
    auto_pad = "SAME_UPPER" if w.named == "same" else "SAME_LOWER"
    padding = {"auto_pad": auto_pad} if w.named else {"pads": w.lo + w.hi}
    flags = {"ceil_mode": _number(w.ceil), "count_include_pad": _number(w.counts), "p": w.power}
    return _said(
        prefix + name, kernel_shape=w.kernel, strides=w.stride, **padding, dilations=w.dilated, **flags, **codes
    )


def _tensorflow(w: _Words) -> Spelled:
    if w.op.global_pool:
        name = "tf.reduce_max" if w.kind == "max" else "tf.reduce_mean"
        return _said(name, axis=list(range(1, w.dims + 1)), keepdims=True)
    padding = "SAME" if w.named else [[0, 0], *w.pairs, [0, 0]] if any(w.lo + w.hi) else "VALID"
    return _said(f"tf.nn.{w.kind}_pool{w.dims}d", ksize=w.kernel, strides=w.stride, padding=padding)


def _tflite(w: _Words) -> Spelled:
    activation = w.op.activation and w.op.activation.upper().replace("-1-1", "_N1_TO_1")
    return _said(
        "MAX_POOL_2D" if w.kind == "max" else "AVERAGE_POOL_2D",
        filter_height=w.kernel[0],
        filter_width=w.kernel[1],
        **w.by_axis("stride", w.stride),
        padding="SAME" if w.named else "VALID",
        fused_activation_function=activation,
        **dict(zip(("activation_min", "activation_max"), w.op.clamp or (), strict=False)),
    )


def _tosa(w: _Words) -> Spelled:
    points = dict(zip(("input_zp", "output_zp"), w.plan.zero_points, strict=True)) if w.plan.requantises else {}
    return _said(f"{w.kind.upper()}_POOL2D", kernel=w.kernel, stride=w.stride, pad=w.pairs[0] + w.pairs[1], **points)


def _flax(w: _Words) -> Spelled:
    padding = w.named.upper().replace("-", "_") if w.named else tuple(map(tuple, w.pairs))
    numbers = {"window_shape": tuple(w.kernel), "strides": tuple(w.stride), "padding": padding}
    return _said(f"{w.kind}_pool", **numbers, count_include_pad=w.counts)


def _openvino(w: _Words) -> Spelled:
    name = f"{w.kind.title()}Pool"
    if w.op.kernel is None:
        return _said(f"Adaptive{name}", output_shape=w.out)
    auto_pad = "same_upper" if w.named == "same" else "same_lower"
    padding = {"auto_pad": auto_pad} if w.named else {"pads_begin": w.lo, "pads_end": w.hi}
    rounding = w.ceil and ("ceil_torch" if w.plan.rules.last_window == "drop" else "ceil")
    flags = {"dilations": w.dilated, "rounding_type": rounding, "exclude_pad": w.excludes}
    return _said(name, kernel=w.kernel, strides=w.stride, **padding, **flags)


def _ncnn(w: _Words) -> Spelled:
    name, kind = {1: "Pooling1D", 2: "Pooling", 3: "Pooling3D"}[w.dims], int(w.kind == "avg")
    if w.op.global_pool:
        return _said(name, pooling_type=kind, global_pooling=1)
    if w.op.kernel is None:
        return _said(name, pooling_type=kind, adaptive_pooling=1, **w.by_axis("out", w.out))
    sides = [("front", "behind"), ("top", "bottom"), ("left", "right")][-w.dims :]
    pads = {
        f"pad_{side}": pair[end] for pair, names in zip(w.pairs, sides, strict=True) for end, side in enumerate(names)
    }
    mode = {"same": 2, "same-lower": 3}[w.named] if w.named else int(not w.ceil)
    numbers = w.by_axis("kernel", w.kernel) | w.by_axis("stride", w.stride) | ({} if w.named else pads)
    return _said(name, pooling_type=kind, **numbers, pad_mode=mode, avgpool_count_include_pad=_number(w.counts))


def _paddle(w: _Words) -> Spelled:
    name = f"{w.kind}_pool{w.dims}d"
    if w.op.kernel is None:
        return _said(f"adaptive_{name}", output_size=w.out)
    padding = "SAME" if w.named else w.lo if w.lo == w.hi else [side for pair in w.pairs for side in pair]
    flags = {"ceil_mode": w.ceil, "exclusive": w.excludes, "divisor_override": w.op.divisor}
    return _said(name, norm_type=w.power, kernel_size=w.kernel, stride=w.stride, padding=padding, **flags)


def _mlx(w: _Words) -> Spelled:
    return _said(f"{w.kind.title()}Pool{w.dims}d", kernel_size=w.kernel, stride=w.stride, padding=w.lo)


def _tinygrad(w: _Words) -> Spelled:
    padding = [side for pair in reversed(w.pairs) for side in pair]
    flags = {"dilation": w.dilated, "ceil_mode": w.ceil, "count_include_pad": w.counts}
    return _said(f"{w.kind}_pool2d", kernel_size=w.kernel, stride=w.stride, padding=padding, **flags)


SPELLERS: dict[str, Callable[[_Words], Spelled]] = {
    "dfdx": _dfdx,
    "etl": _etl,
    "etl-cudnn": _etl,
    "jittor": _jittor,
    "mxnet": _mxnet,
    "torch": _torch,
    "onnx": _onnx,
    "tensorflow": _tensorflow,
    "tflite": _tflite,
    "tosa": _tosa,
    "flax": _flax,
    "openvino": _openvino,
    "ncnn": _ncnn,
    "paddle": _paddle,
    "mlx": _mlx,
    "tinygrad": _tinygrad,
}

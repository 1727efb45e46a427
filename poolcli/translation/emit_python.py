"""A translation as a Python module for PyTorch or TensorFlow. Only numbers and poolcli's own words go into it."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from poolcli.core.dtypes import Shape
from poolcli.translation.steps import (
    Call,
    Cast,
    Clamp,
    Crop,
    Fill,
    Multiply,
    Negate,
    Pad,
    Profile,
    Reshape,
    Step,
    Transpose,
)


@dataclass(frozen=True)
class Language:
    """An expression for each thing that a step can do."""

    imports: str
    tensor: str
    call: str
    pad: str
    constant: str
    runs: str
    marks: str
    where: str
    clamp: str
    cast: str
    reshape: str
    transpose: str
    complement: str
    quantise: str = ""
    codes: str = ""


LANGUAGES = {
    "torch": Language(
        imports="import torch\nimport torch.nn.functional as F",
        tensor="torch.as_tensor(x)",
        call="F.{function}({arguments})",
        pad="F.pad(x, {last_axis_first}, value={value})",
        constant="x.new_tensor({value})",
        runs="x.new_tensor({values}).repeat_interleave(torch.tensor({counts}, device=x.device)).reshape({shape})",
        marks="torch.tensor({values}).repeat_interleave(torch.tensor({counts})).reshape({shape}).to(x.device)",
        where="torch.where(chosen, {value}, x)",
        clamp="torch.clamp(x, {low}, {high})",
        cast="x.to(torch.{dtype})",
        reshape="x.reshape({shape})",
        transpose="x.permute({order}).contiguous()",
        complement="~x",
        quantise="torch._make_per_tensor_quantized_tensor(x, {scale}, {zero_point})",
        codes="x.int_repr()",
    ),
    "tensorflow": Language(
        imports="import tensorflow as tf",
        tensor="tf.convert_to_tensor(x)",
        call="{function}({arguments})",
        pad="tf.pad(x, {sides}, constant_values=tf.constant({value}, x.dtype))",
        constant="tf.constant({value}, x.dtype)",
        runs="tf.reshape(tf.repeat(tf.constant({values}, x.dtype), {counts}), {shape})",
        marks="tf.reshape(tf.repeat({values}, {counts}), {shape})",
        where="tf.where(chosen, {value}, x)",
        clamp="tf.clip_by_value(x, {low}, {high})",
        cast="tf.cast(x, tf.{dtype})",
        reshape="tf.reshape(x, {shape})",
        transpose="tf.transpose(x, {order})",
        complement="tf.bitwise.invert(x)",
    ),
}


def module(name: str, shape: Shape, steps: Sequence[Step], heading: str) -> str:
    language = LANGUAGES[name]
    about = textwrap.fill(f"{heading}. Written by poolcli, for this shape only.", 110)
    body = [
        f"x = {language.tensor}",
        f"if tuple(x.shape) != {shape}:",
        f'    raise ValueError(f"this pool is for the shape {shape}, not {{tuple(x.shape)}}; translate it again")',
        *(line for step in steps for line in _lines(language, step)),
        "return x",
    ]
    return f'"""{about}"""\n\n{language.imports}\n\n\ndef pool(x):\n' + "".join(f"    {line}\n" for line in body)


def _lines(language: Language, step: Step) -> Iterator[str]:
    if isinstance(step, Fill):
        marked = " | ".join(_runs(language.marks, profile, bool) for profile in step.profiles)
        yield f"chosen = {f'({marked}) & (x {step.where} 0)' if step.where else marked}"
    yield from (f"x = {expression}" for expression in _expressions(language, step))


def _expressions(language: Language, step: Step) -> list[str]:
    match step:
        case Call(_, plan):
            own, given = step.native, plan.quantisation
            call = language.call.format(function=own.function, arguments=", ".join(["x", *own.keywords()]))
            if plan.requantises and plan.element.size == 1:
                return [language.quantise.format(scale=given.scale, zero_point=given.zero_point), call, language.codes]
            return [call]
        case Pad(sides, int(value)) if value == 2**63 - 1:  # PyTorch pads with a double, which holds only ~value
            return [language.complement, *_expressions(language, Pad(sides, ~value)), language.complement]
        case Pad(sides, value):
            flat = [side for pair in reversed(sides) for side in pair]
            return [language.pad.format(sides=list(map(list, sides)), last_axis_first=flat, value=_literal(value))]
        case Crop(sides):
            return [f"x[{', '.join(f'{lo or str()}:{-hi or str()}' for lo, hi in sides)}]"]
        case Negate(bitwise):
            return [language.complement if bitwise else "-x"]
        case Multiply(factor, profiles):
            products = [f"x * {_runs(language.runs, each, float)}" for each in profiles]
            return products if factor == 1 else [*products, f"x * {factor}"]
        case Fill(_, value, _):
            return [language.where.format(value=language.constant.format(value=_literal(value)))]
        case Clamp((low, high)):
            return [language.clamp.format(low=_literal(low), high=_literal(high))]
        case Cast(element):
            return [language.cast.format(dtype=element.name)]
        case Reshape(shape):
            return [language.reshape.format(shape=list(shape))]
        case Transpose(order):
            return [language.transpose.format(order=list(order))]
    raise TypeError(step)


def _runs(template: str, profile: Profile, kind: type) -> str:
    return template.format(
        values=list(map(kind, profile.values)), counts=list(profile.counts), shape=list(profile.shape)
    )


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'

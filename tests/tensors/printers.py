"""Tensors as people paste them. Each printer takes an array and gives text."""

import json
import sys

import numpy as np

C_TYPES = {"float32": "float", "float64": "double", "float16": "_Float16"}


def whole(printer, **settings):
    def printed(array):
        with np.printoptions(threshold=sys.maxsize, **settings):
            return printer(array)

    return printed


def nested(array, spell, brackets="[]", end=""):
    if not array.ndim:
        return spell(array.item())
    items = (nested(array[at, ...], spell, brackets, end) for at in range(len(array)))
    return brackets[0] + ("," + "\n" * (array.ndim - 1) + " ").join(items) + end + brackets[1]


def torch_style(array):
    """PyTorch chooses one format for the whole tensor."""
    sizes = np.abs(array[np.isfinite(array) & (array != 0)].astype(np.float64))
    is_whole = (sizes % 1 == 0).all()
    is_wide = sizes.size and (sizes.max() / sizes.min() > 1000 or sizes.max() > 1e8 or sizes.min() < 1e-4)
    form = "{}" if array.dtype.kind != "f" else "{:.4e}" if is_wide else "{:#.0f}" if is_whole else "{:.4f}"
    dtype = "" if array.dtype.name == "float32" else f", dtype=torch.{array.dtype.name}"
    return f"tensor({nested(array, form.format)}, device='cuda:0'{dtype},\n       grad_fn=<MaxPool2DBackward0>)"


def c_style(array):
    def spell(value):
        constant = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}.get(repr(value))
        return constant or repr(value) + "f" * (array.dtype == np.float32)

    kind, sizes = C_TYPES.get(array.dtype.name, f"{array.dtype.name}_t"), "".join(f"[{n}]" for n in array.shape)
    return f"/* dumped */\nstatic const {kind} x{sizes} = {nested(array, spell, '{}', ',')}; // end\n"


def formatted(form):
    return lambda array: " ".join(form % value for value in array.reshape(-1).tolist())


EXACT = {"json": lambda array: json.dumps(array.tolist()), "c": c_style}
PRINTERS = {"str": whole(str), "repr": whole(repr), "torch": torch_style, **EXACT}
COARSE = {
    "torch": torch_style,
    "precision 3": whole(str, precision=3, suppress=True),
    **{form: formatted(form) for form in ("%.2f", "%f", "%g", "%.4g", "%.3e")},
}

"""cuDNN's own pooling, from the library that PyTorch has loaded. PyTorch itself does not call it."""

import ctypes

import torch

FLOAT, PROPAGATE_NAN = 0, 1
MAX, AVERAGE_WITH_PADDING, AVERAGE_WITHOUT = range(3)
ONE, ZERO = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))


def takes(plan):
    return not any(axis.adaptive or axis.dilation > 1 or axis.overhangs for axis in plan.axes)


class Pooling:
    """On float32 tensors in the plan's layout, and on CUDA's default stream."""

    def __init__(self, plan):
        self._plan, self._library = plan, ctypes.CDLL(f"libcudnn.so.{torch.backends.cudnn.version() // 10000}")
        self._handle, self._window = self._made("cudnnCreate"), self._made("cudnnCreatePoolingDescriptor")
        axes = plan.volume[-max(len(plan.axes), 2) :]
        mode = MAX if plan.kind == "max" else AVERAGE_WITHOUT if plan.rules.divisor == "real" else AVERAGE_WITH_PADDING
        numbers = (_ints([getattr(axis, name) for axis in axes]) for name in ("kernel", "lo", "stride"))
        self._call("cudnnSetPoolingNdDescriptor", self._window, mode, PROPAGATE_NAN, len(axes), *numbers)
        self._x, self._y = (self._described(shape) for shape in (plan.input_shape, plan.output_shape))

    def forward(self, x):
        y = x.new_empty(self._plan.output_shape)
        self._call("cudnnPoolingForward", self._handle, self._window, ONE, self._x, _at(x), ZERO, self._y, _at(y))
        return y

    def backward(self, x, y, dy):
        dx, inputs = torch.empty_like(x), (self._y, _at(y), self._y, _at(dy), self._x, _at(x))
        self._call("cudnnPoolingBackward", self._handle, self._window, ONE, *inputs, ZERO, self._x, _at(dx))
        return dx

    def _described(self, shape):
        view = torch.empty(shape, device="meta")
        view = view.movedim(-1, 1) if self._plan.trailing else view
        view, tensor = view.unsqueeze(2) if view.dim() == 3 else view, self._made("cudnnCreateTensorDescriptor")
        self._call("cudnnSetTensorNdDescriptor", tensor, FLOAT, view.dim(), _ints(view.shape), _ints(view.stride()))
        return tensor

    def _made(self, function):
        self._call(function, ctypes.byref(made := ctypes.c_void_p()))
        return made

    def _call(self, function, *arguments):
        status = getattr(self._library, function)(*arguments)
        assert status == 0, f"{function} gave the status {status}"


def _ints(values):
    return (ctypes.c_int * len(values))(*values)


def _at(tensor):
    return ctypes.c_void_p(tensor.data_ptr())

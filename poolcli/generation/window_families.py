"""The windows that cases are drawn with: those of real networks, and lopsided ones."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from poolcli.generation.covering import Sampler

Steps: TypeAlias = list[tuple[str, Any]]  # options, plainest first; each is kept if the dialect accepts it


@dataclass(frozen=True)
class Window:
    name: str
    dims: int
    steps: Callable[[Sampler, int], Steps]
    spans: Literal["part", "plane", "global", "adaptive"] = "part"  # "plane" is a kernel as large as the input
    tuned: bool = False  # by nearly every kernel writer, so it is crossed with more
    varied: bool = False  # it stands for many windows, so it needs more cases
    for_all_kinds: bool = False
    planes: tuple[str, ...] | None = None  # the only ones on which it is worth a case


def _named(name: str, dims: int, *settings: tuple[Any, ...], **more: Any) -> Window:
    """A setting is kernel, stride, padding and perhaps dilation."""

    def steps(rng: Sampler, _: int) -> Steps:
        kernel, stride, padding, *dilation = rng.draw(settings)
        padded = [("padding", "same"), ("padding", padding)] if padding else []
        return [("kernel", kernel), ("stride", stride), *padded, *(("dilation", step) for step in dilation)]

    return Window(name, dims, steps, **more)


def _square(rng: Sampler, dims: int) -> Steps:
    kernel = rng.draw(range(2, 14 if dims > 1 else 17))
    padding = rng.choice((0, kernel // 2, rng.randint(0, kernel // 2)))
    return [("kernel", kernel), ("stride", rng.draw((1, 2, 0)) or rng.randint(3, kernel + 1)), ("padding", padding)]


def _nearly_tuned(rng: Sampler, dims: int) -> Steps:
    """One number is off on one axis, which the test for a fast path may overlook."""
    names, bases = ("kernel", "stride", "padding", "dilation"), ((2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 1))
    base, name, axis = rng.draw(list(itertools.product(bases, names, range(dims))))
    steps = dict(zip(names, base, strict=True))
    other = 1 - steps[name] if name == "padding" else steps[name] + 1
    return [*steps.items(), (name, [other if number == axis else steps[name] for number in range(dims)])]


def _lopsided(padded: float, dilated: float) -> Callable[[Sampler, int], Steps]:
    """Every axis differs from the others in every number."""

    def steps(rng: Sampler, dims: int) -> Steps:
        def uneven(name: str, least: int, most: int) -> Steps:
            values = rng.sample(range(least, most + 1), dims)
            return [(name, values[-1]), (name, values)]

        found = uneven("kernel", 1 if rng.random() < 0.2 else 2, 5)
        found += [("stride", found[0][1]), ("stride", found[1][1]), *uneven("stride", 1, 3)]
        found += uneven("dilation", 1, 3) if rng.random() < dilated else []
        if rng.random() < padded:
            found += [("padding", "same"), ("padding", 1), *uneven("padding", 0, 2)]
            found += [("padding", [rng.sample(range(3), 2) for _ in range(dims)])] * (rng.random() < 0.4)
            found += [("padding", "same")] * (rng.random() < 0.3)
        return found

    return steps


def _large(rng: Sampler, dims: int) -> Steps:
    """Past the 256 cells that a byte counts, and often the 2,048 equal terms at which a float16 sum stops growing."""
    cells = rng.draw((270, 300, 600, 1100, 2600, 4500))
    kernel = [round(cells ** (1 / dims)) + rng.randint(1, 3) for _ in range(dims)]
    stride = [max(size // rng.randint(1, 3), 1) for size in kernel]
    found: Steps = [("kernel", kernel[0]), ("stride", kernel[0]), ("kernel", kernel), ("stride", stride)]
    return found + [("padding", rng.randint(1, kernel[0] // 2 - 1))] * (rng.random() < 0.3)


def _in_any(dims: int) -> list[Window]:
    return [
        Window("lopsided", dims, _lopsided(padded=0.5, dilated=0.1), for_all_kinds=True),
        Window("lopsided at the border", dims, _lopsided(padded=1, dilated=0.1), for_all_kinds=dims == 2),
        Window("lopsided and dilated", dims, _lopsided(padded=0.8, dilated=1)),
        Window("large", dims, _large),
        Window("kernel = input", dims, lambda *_: [], "plane", tuned=dims == 2, for_all_kinds=dims == 2),
        Window("global", dims, lambda *_: [], "global", for_all_kinds=True),
        Window("adaptive", dims, lambda *_: [], "adaptive", tuned=dims == 2, for_all_kinds=True),
    ]


WINDOWS = (
    _named("VGG", 2, (2, 2, 0), tuned=True, for_all_kinds=True),
    _named("ResNet", 2, (3, 2, 1), tuned=True, for_all_kinds=True),
    _named("AlexNet", 2, (3, 2, 0), tuned=True),
    _named("Inception", 2, (3, 1, 1), tuned=True),
    _named("Inception's auxiliary head", 2, (5, 3, 0)),
    _named("SPP 5", 2, (5, 1, 2)),
    _named("SPP 9", 2, (9, 1, 4), varied=True),
    _named("SPP 13", 2, (13, 1, 6), varied=True),
    _named("unpadded stride 1", 2, (2, 1, 0), (3, 1, 0), (7, 1, 0)),
    _named("tiles", 2, (3, 3, 0), (4, 4, 0), (8, 8, 0), ((2, 1), (2, 1), 0), ((1, 2), (1, 2), 0)),
    _named("1x1", 2, (1, 1, 0), (1, (2, 1), 0), (1, (1, 3), 0)),
    _named("ResNet's shortcut", 2, (1, 2, 0), varied=True),
    _named("stride above the kernel", 2, (2, 3, 0), (3, 4, 1), (2, 5, 0), (3, 9, 0)),
    _named("long strides and pads", 2, (9, 4, 4), (11, 5, 5), (12, 10, 6), (13, 9, 4), (7, 2, 3)),
    _named("dilated", 2, (3, 1, 1, 2), (3, 2, 1, 2), (2, 1, 0, 3), (3, 1, 1, 4), (2, 2, 0, 2), (3, 3, 1, 3)),
    _named("round counts", 2, *((size, size, 0) for size in ((8, 16), 16, (15, 17), (32, 16), 32))),
    Window("square", 2, _square, varied=True),
    Window("nearly tuned", 2, _nearly_tuned, tuned=True, planes=("wide",)),
    *_in_any(2),
    _named("audio tiles", 1, (2, 2, 0), (3, 3, 0), (4, 4, 0), (8, 8, 0)),
    _named("audio", 1, (3, 2, 1), (3, 1, 1), (5, 2, 2), (10, 5, 4), (2, 5, 0), (9, 12, 4)),
    _named("frames", 1, *((size, size // 2, 0) for size in (32, 64, 128, 255, 256, 257, 400, 1024))),
    _named("smoothing", 1, (7, 2, 3), (9, 3, 4), (15, 4, 7), (11, 2, 5), varied=True),
    _named("running", 1, (4, 1, 0), (5, 1, 2), (8, 1, 0), (31, 1, 15), planes=("tall",)),
    Window("any frame", 1, _square, tuned=True),
    *_in_any(1),
    _named("C3D", 3, (2, 2, 0), ((1, 2, 2), (1, 2, 2), 0)),
    _named("I3D", 3, (3, 2, 1), (3, 1, 1), ((1, 3, 3), (1, 2, 2), (0, 1, 1))),
    *_in_any(3),
)

"""The sliding windows that cases start from: those of real networks, and irregular ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from poolcli.generation.sampler import Sampler


class Window(NamedTuple):
    """Each is one number, or one for each axis. A padding may be a pair of sides there."""

    kernel: Any
    stride: Any
    padding: Any = 0
    dilation: Any = 1


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    draw: Callable[[Sampler, int], Window]  # for this many axes
    weight: int = 1  # its share of the cases
    spans_input: bool = False  # its kernel is as large as the input, whatever it draws


def _listed(name: str, weight: int, *windows: tuple[Any, ...]) -> Family:
    return Family(name, lambda rng, _: Window(*rng.draw(name, windows)), weight)


def _square(rng: Sampler, dims: int) -> Window:
    kernel = rng.draw(("square", dims), range(2, (17, 14, 6)[dims - 1]))
    stride = rng.choice((1, 2, kernel, rng.randint(2, kernel + 2)))
    return Window(kernel, stride, rng.choice((0, kernel // 2, rng.randint(0, kernel // 2))))


def _nearly_tuned(rng: Sampler, dims: int) -> Window:
    """One number is off on one axis, which the test for a fast path may overlook."""
    window = Window(*rng.choice(((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1))))
    name, axis = rng.choice(Window._fields), rng.randrange(dims)
    usual = getattr(window, name)
    other = 1 - usual if name == "padding" else max(usual + rng.choice((1, 1, -1)), 1)
    return window._replace(**{name: [other if number == axis else usual for number in range(dims)]})


def _lopsided(rng: Sampler, dims: int) -> Window:
    """Every axis differs from the others in every number."""
    kernel = rng.sample(range(1, 6), dims)
    padding: list[Any] = [rng.randint(0, size // 2) for size in kernel]
    if rng.random() < 0.3:
        padding = [(rng.randrange(size), rng.randrange(size)) for size in kernel]
    dilation = rng.sample(range(1, 4), dims) if rng.random() < 0.4 else 1
    return Window(kernel, rng.sample(range(1, 5), dims), padding, dilation)


_ANY_RANK = (
    Family("square", _square, 4),
    Family("lopsided", _lopsided, 6),
    Family("kernel = input", lambda rng, _: Window(1, rng.choice((1, 2, 7)), rng.choice((0, 0, 0, 1))), 3, True),
    _listed("dilated", 2, (3, 1, 1, 2), (3, 2, 1, 2), (2, 1, 0, 3), (3, 1, 1, 4), (2, 2, 0, 2), (3, 3, 1, 3)),
    _listed("stride above the kernel", 1, (1, 2), (2, 3), (3, 4, 1), (2, 5), (3, 9)),
)

FAMILIES = {
    1: (
        _listed("tiles", 2, (2, 2), (3, 3), (4, 4), (8, 8), (1, 1)),
        _listed("audio", 3, (3, 2, 1), (3, 1, 1), (5, 2, 2), (10, 5, 4), (4, 1), (7, 2, 3), (15, 4, 7), (31, 1, 15)),
        _listed("frames", 1, *((size, size // 2) for size in (32, 64, 128, 256, 400))),
        *_ANY_RANK,
    ),
    2: (
        _listed("VGG", 8, (2, 2)),
        _listed("ResNet", 6, (3, 2, 1)),
        _listed("AlexNet", 3, (3, 2)),
        _listed("Inception", 6, (3, 1, 1)),
        _listed("3x3 tiles", 3, (3, 3)),
        _listed("SPP", 3, (5, 1, 2), (9, 1, 4), (13, 1, 6)),
        _listed("1x1", 2, (1, 1), (1, 2), (1, (2, 1)), (1, (1, 3))),
        _listed("unpadded", 2, (2, 1), (3, 1), (7, 1), (5, 3)),
        _listed("other tiles", 2, (4, 4), (8, 8), ((2, 1), (2, 1)), ((1, 2), (1, 2)), (16, 16)),
        Family("nearly tuned", _nearly_tuned, 6),
        *_ANY_RANK,
    ),
    3: (
        _listed("C3D", 3, (2, 2), ((1, 2, 2), (1, 2, 2))),
        _listed("I3D", 3, (3, 2, 1), (3, 1, 1), ((1, 3, 3), (1, 2, 2), (0, 1, 1))),
        Family("nearly tuned", _nearly_tuned, 1),
        *_ANY_RANK,
    ),
}

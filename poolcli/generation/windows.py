"""The sliding windows that cases start from: those of real networks, and irregular ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

from poolcli.generation.factors import Factors
from poolcli.generation.sampler import Sampler


class Window(NamedTuple):
    """Each is one number, or one for each axis. A padding may be a pair of sides there."""

    kernel: Any
    stride: Any
    padding: Any = 0
    dilation: Any = 1

    def on(self, factors: Factors) -> Factors:
        def per_axis(value: Any) -> tuple[Any, ...]:
            return (value,) * factors.dims if isinstance(value, int) else tuple(value)

        numbers = {name: per_axis(value) for name, value in self._asdict().items()}
        numbers["padding"] = tuple((each, each) if isinstance(each, int) else each for each in numbers["padding"])
        return factors.changed(**numbers)


def _windows(*numbers: tuple[Any, ...]) -> tuple[Window, ...]:
    return tuple(Window(*each) for each in numbers)


# By the number of axes. Nearly every library has code of its own for the common ones.
COMMON = {
    1: _windows((2, 2), (3, 2, 1), (3, 1, 1)),
    2: _windows((2, 2), (3, 2, 1), (3, 1, 1), (3, 2)),
    3: _windows((2, 2), (3, 2, 1)),
}
OF_NETWORKS = {
    1: _windows(
        (3, 3),
        (4, 4),
        (1, 1),
        (3, 2),
        (5, 2, 2),
        (10, 5, 4),
        (7, 2, 3),
        (9, 1, 4),
        (15, 4, 7),
        (16, 1),
        (31, 1, 15),
        (64, 32),
        (128, 64),
        (400, 160),
    ),
    2: _windows(
        *((5, 1, 2), (9, 1, 4), (13, 1, 6), (3, 3), (4, 4), (8, 8), (1, 1), (1, 2), (2, 1), (3, 1), (7, 1), (5, 3)),
        *(((2, 1), (2, 1)), ((1, 2), (1, 2)), (2, (2, 1), (0, 1)), (1, (2, 1)), (3, 1, 1, 2)),
    ),
    3: _windows(((1, 2, 2), (1, 2, 2)), (3, 1, 1), ((1, 3, 3), (1, 2, 2), (0, 1, 1)), ((2, 1, 1), (2, 1, 1)), (3, 2)),
}


def _square(rng: Sampler, dims: int) -> Window:
    kernel = rng.draw(("square", dims), range(2, (17, 14, 6)[dims - 1]))
    stride = rng.choice((1, 2, kernel, rng.randint(2, kernel + 2)))
    return Window(kernel, stride, rng.choice((0, kernel // 2, rng.randint(0, kernel // 2))))


def _nearly_common(rng: Sampler, dims: int) -> Window:
    """One number is off on one axis, which the test for a fast path may overlook."""
    window = rng.choice(COMMON[dims])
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


IRREGULAR: tuple[Callable[[Sampler, int], Window], ...] = (_square, _nearly_common, _lopsided)

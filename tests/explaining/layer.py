"""A plain pooling, independent of poolcli's, whose windows and addresses a test can make wrong."""

import itertools
from dataclasses import dataclass

import numpy as np

from poolcli import Pool
from tests.support.randomness import pick


@dataclass(frozen=True)
class Layer:
    """2-D and channels-first, with PyTorch's rules, but an average counts only real cells."""

    op: Pool
    x: np.ndarray
    rows: list
    columns: list

    def windows(self):
        for (i, rows), (j, columns) in itertools.product(enumerate(self.rows), enumerate(self.columns)):
            yield i, j, np.array(list(itertools.product(rows, columns)), int).reshape(-1, 2).T

    def y(self):
        y = np.empty((*self.x.shape[:2], len(self.rows), len(self.columns)), np.float32)
        for i, j, (rows, columns) in self.windows():
            cells = self.x[:, :, rows, columns].astype(np.float64)
            y[:, :, i, j] = cells.max(axis=-1) if self.op.kind == "max" else cells.mean(axis=-1)
        return y

    def winners(self, choose=lambda cells: cells.argmax(axis=-1)):
        """The row and the column of each window's."""
        found = np.empty((2, *self.y().shape), int)
        for i, j, cells in self.windows():
            found[..., i, j] = cells[:, choose(self.x[:, :, cells[0], cells[1]])]
        return found

    def routed(self, dy, places):
        """dx, if each window's gradient goes to that flat place of its plane."""
        dx = np.zeros((*self.x.shape[:2], self.x[0, 0].size), np.float32)
        np.add.at(dx, (*np.indices(dy.shape)[:2], places), dy)
        return dx.reshape(self.x.shape)

    def places(self, **search):
        return np.ravel_multi_index(tuple(self.winners(**search)), self.x.shape[2:])

    def dx(self, dy):
        if self.op.kind == "max":
            return self.routed(dy, self.places())
        dx = np.zeros_like(self.x)
        for i, j, (rows, columns) in self.windows():
            dx[:, :, rows, columns] += dy[:, :, i, j, None] / len(rows)
        return dx

    def dy(self, rng):
        return rng.standard_normal(self.y().shape, np.float32)


def sliding(size, kernel, stride, padding=0):
    starts = range(-padding, size + padding - kernel + 1, stride)
    return [range(max(start, 0), min(start + kernel, size)) for start in starts]


def spaced(size, count, end=np.ceil, extent=None):
    extent = extent or size
    return [range(i * extent // count, min(int(end((i + 1) * extent / count)), size)) for i in range(count)]


def noise(rng, batch=None, channels=None, height=None, width=None):
    sizes = [batch or rng.integers(1, 4), channels or rng.integers(2, 5), height or rng.integers(6, 11)]
    return rng.uniform(-4, 4, (*sizes, width or sizes[2] + rng.integers(1, 4))).astype(np.float32)


def draw(rng, kind=None, kernel=None, stride=None, padding=0, x=None, **sizes):
    kind, kernel = kind or pick(rng, ("max", "avg")), kernel or int(rng.integers(2, 4))
    x, stride = noise(rng, **sizes) if x is None else x, stride or int(rng.integers(1, kernel + 1))
    op = Pool(kind, kernel, stride, padding, dialect="torch", count_include_pad=False if kind == "avg" else None)
    return Layer(op, x, *(sliding(size, kernel, stride, padding) for size in x.shape[2:]))


def adaptive(rng, kind, count, x):
    return Layer(Pool(kind, output_size=count, dialect="torch"), x, *(spaced(size, count) for size in x.shape[2:]))


def strided(rng, array, strides, offset=0):
    """The array's memory read with other strides. Beyond its ends lies junk."""
    addresses = offset + np.tensordot(strides, np.indices(array.shape), 1)
    junk = rng.uniform(-4, 4, array.shape).astype(array.dtype)
    return np.where((addresses >= 0) & (addresses < array.size), array.take(addresses, mode="clip"), junk)


def dense(array):
    return [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]

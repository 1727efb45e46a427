"""Cases and C code that the tests of subjects share."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import poolcli
from poolcli.casefiles.case import Placement
from poolcli.subjects.opening import opened

COPY = str(Path(__file__).with_name("copy.c"))


def case(shape=(1, 1, 5), dtype="float32", backward=False, kind="avg", op=None, **settings):
    """Windows of one cell, so that y is x, and dx is dy."""
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(poolcli.core.dtypes.named(dtype))
    placement = Placement(**{name: settings.pop(name) for name in ("offset", "poison", "view") if name in settings})
    op = op or poolcli.Pool(kind, 1, dims=len(shape) - 2, dialect="onnx", layout=settings.pop("layout", None))
    return poolcli.Case(op, x, x + x if backward else None, placement=placement, **settings)


@contextlib.contextmanager
def copying(environment=None, **keywords):
    """Builds copy.c once. Gives a function that plants a fault in it, and returns the subject."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (environment or {}).items():
            patch.setenv(name, value)
        with opened(c=COPY, **keywords) as subject:
            patch.undo()

            def planted(fault):
                patch.setenv("COPY_FAULT", fault)
                subject.restart()
                return subject

            yield planted


def assert_copies(answer, given):
    assert (answer.trouble, answer.repeats) == (None, ()), answer.detail
    assert answer.tensors["y"].array.tobytes() == given.x.tobytes()
    assert given.dy is None or answer.tensors["dx"].array.tobytes() == given.dy.tobytes()

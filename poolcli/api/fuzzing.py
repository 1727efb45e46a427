"""Drawing cases, and running someone's code on them."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolcli.core import notation
from poolcli.judging.tolerance import Tolerance

if TYPE_CHECKING:
    from poolcli.casefiles.case import Case
    from poolcli.fuzzing.identify import Identity
    from poolcli.fuzzing.report import FuzzReport


def cases(*, count: int | None = None, **drawing: Any) -> "list[Case]":
    """Seeded cases with their answers. Pool's options pin what they name; the rest varies within the dialect.

    Further keywords: `kind` and `windows` (one, or a list), `shape`, `dtype`, `backward`, `finite` and `seed`.
    """
    from poolcli.generation.design import Design
    from poolcli.generation.space import CaseSpace

    return list(Design(CaseSpace.of(**drawing)).cases(None if count is None else notation.whole("count", count, 1)))


def fuzz(
    subject: Callable[..., Any],
    *,
    backward: Callable[..., Any] | bool = False,
    tensors: str = "numpy",
    tensor_device: str | None = None,
    timeout: float | None = None,
    count: int | None = None,
    fail_fast: bool = False,
    min_passed: int = 1,
    shrink_time: float = 30,
    output: str | PathLike[str] | None = None,
    keep: str | PathLike[str] | None = None,
    any_tie: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    **drawing: Any,
) -> "FuzzReport":
    """Run `subject(x, case)` on the `cases` that the other keywords describe; shrink and explain its first failure.

    `backward` is a function `(x, dy, case)`, or True for autograd under `tensors="torch"`.
    """
    from poolcli.fuzzing.campaign import Campaign
    from poolcli.generation.space import CaseSpace
    from poolcli.subjects.function import Function

    function, space = (
        Function.of(subject, backward, tensors, tensor_device, timeout),
        CaseSpace.of(backward=bool(backward), **drawing),
    )
    folder, kept = (None if path is None else Path(path) for path in (output, keep))
    limits = (count, fail_fast, min_passed, shrink_time)
    return Campaign(function, space, Tolerance(atol, rtol, any_tie), *limits, folder, kept).run()


def identify(
    subject: Callable[..., Any],
    *,
    backward: Callable[..., Any] | bool = False,
    tensors: str = "numpy",
    tensor_device: str | None = None,
    timeout: float | None = None,
    **drawing: Any,
) -> "Identity":
    """The rules that `subject(x, case)` follows when it works from `case.options`, and the dialects that fit them."""
    from poolcli.fuzzing.identify import Identifier
    from poolcli.generation.space import CaseSpace
    from poolcli.subjects.function import Function

    function = Function.of(subject, backward, tensors, tensor_device, timeout)
    return Identifier(function, CaseSpace.of(backward=bool(backward), **drawing)).identity()

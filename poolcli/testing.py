"""Assertions for test suites. They work under any test runner."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from poolcli import api
from poolcli.explaining.report import Report
from poolcli.pool import Pool

if TYPE_CHECKING:
    from poolcli.findings.report import FuzzReport

__all__ = ["assert_matches", "assert_pools"]


def assert_pools(subject: Callable[..., Any] | str | None = None, **settings: Any) -> "FuzzReport":
    """Takes the arguments of `poolcli.fuzz`, but stops at the first failure unless told otherwise."""
    __tracebackhide__ = True
    settings.setdefault("fail_fast", True)
    report = api.fuzz(subject, **settings)
    if not report:
        raise AssertionError(str(report))
    return report


def assert_matches(x: ArrayLike, op: Pool, **results: Any) -> Report:
    """Takes the arguments of `poolcli.check`."""
    __tracebackhide__ = True
    report = api.check(x, op, **results)
    if not report:
        raise AssertionError(str(report))
    return report

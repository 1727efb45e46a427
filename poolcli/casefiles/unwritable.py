"""The refusal of a pool that a model format has no node for."""

from collections.abc import Iterable

from poolcli.core.options import Options
from poolcli.core.plan import Plan
from poolcli.dialects.conditions import Condition, Request
from poolcli.errors import PoolError


class Unwritable(PoolError, NotImplementedError):
    """It is a NotImplementedError too, so that a subject which lets it pass has declined the case."""


def require_writable(model_format: str, limits: Iterable[Condition], op: Options, plan: Plan) -> None:
    for limit in limits:
        if not limit.holds(Request(op, plan, "forward")):
            raise Unwritable(f"one {model_format} node takes only {limit.text}; use `translate` for this pool")

"""What the cases of a run spanned, and what they left out."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from poolcli.casefiles.case import Case
from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.rules import KINDS, LAYOUTS
from poolcli.core.spelling import option
from poolcli.dialects import DIALECTS
from poolcli.generation.space import WINDOW_KINDS, CaseSpace

_LINES = {
    "windows": ("kernel", "stride", "padding", "dilation"),
    "sizes": ("batch", "channels", "outputs per axis", "cells per window", "elements"),
}


def features(case: Case) -> list[str]:
    """What a kernel may support or not."""
    op, plan, axes = case.op, case.plan, case.plan.axes
    slides, quantisation = op.kernel is not None, plan.quantisation
    flags = {
        "global": op.global_pool,
        "adaptive": op.output_size is not None,
        "kernel = input": slides and all(axis.kernel == axis.size for axis in axes),
        "unequal axes": slides and len({(axis.kernel, axis.stride) for axis in axes}) > 1,
        "stride above the kernel": any(axis.stride > axis.span for axis in axes),
        "padding": any(axis.lo or axis.hi for axis in axes),
        "uneven padding": any(axis.lo != axis.hi for axis in axes),
        "named padding": op.padding in NAMED_PADDINGS,
        "dilation": any(axis.dilation > 1 for axis in axes),
        "ceil mode": op.ceil_mode,
        "overhangs": any(axis.overhangs for axis in axes),
        "padding counted": op.count_include_pad is True,
        "padding not counted": op.count_include_pad is False,
        "zero points": quantisation.zero_point != 0,
        "rescaling": quantisation.ratio != 1 or quantisation.zero_point != quantisation.output_zero_point,
        "clamps": bool(op.clamp or op.activation),
    }
    return [plan.kind, f"{len(axes)}-D", *(name for name, holds in flags.items() if holds)]


def numbers(case: Case) -> dict[str, list[int]]:
    plan, axes = case.plan, case.plan.axes
    channels = plan.channels * plan.planes_per_sample
    windows = {name: [getattr(axis, name) for axis in axes] for name in ("kernel", "stride", "dilation")}
    return {
        **(windows | {"padding": [side for a in axes for side in (a.lo, a.hi)]} if case.op.kernel else {}),
        "batch": [plan.planes * plan.channels // channels],
        "channels": [channels],
        "outputs per axis": [axis.out for axis in axes],
        "cells per window": [plan.taps],
        "elements": [math.prod(plan.input_shape)],
    }


@dataclass
class Coverage:
    space: CaseSpace
    is_whole: bool = False  # the run went through its design
    _passed: dict[str, None] = field(default_factory=dict)
    _supported: set[str] = field(default_factory=set)
    _unsupported: list[list[str]] = field(default_factory=list)
    _patterns: dict[str, None] = field(default_factory=dict)
    _spans: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    _indexed: bool = False

    def add(self, case: Case, outcome: str, judged: list[str]) -> None:
        found = features(case)
        if outcome == "unsupported":
            self._unsupported.append(found)
            return
        self._supported.update(found)
        self._indexed |= "indices" in judged
        if outcome == "passed":
            self._passed |= dict.fromkeys(found)
            self._patterns[case.pattern] = None
            for name, values in numbers(case).items():
                self._spans[name].update(values)

    def as_json(self) -> dict[str, Any]:
        spans = {name: [min(values), max(values)] for name, values in self._spans.items()}
        passed = {"features": self._in_order(), "data": sorted(self._patterns), "spans": spans}
        return {"passed": passed, "always_unsupported": self._never_supported(), "not_tried": list(self._not_tried())}

    def lines(self) -> Iterator[str]:
        if self._passed:
            space, spans = self.space, self.as_json()["passed"]["spans"]
            frame = [space.dtype.name, space.layout, "forward" + " and backward" * space.backward]
            yield f"Passed on {', '.join(frame + ['indices'] * self._indexed)}: {', '.join(self._in_order())}"
            for title, names in _LINES.items():
                ranges = (
                    f"{name} {'..'.join(map(str, dict.fromkeys(spans[name])))}" for name in names if name in spans
                )
                if listed := ", ".join(ranges):
                    yield f"  {title}: {listed}"
            yield f"  data: {', '.join(sorted(self._patterns, key=str.lower))}"
        if never := self._never_supported():
            yield f"Always unsupported: {', '.join(never)}"
        yield f"Not tried: {'; '.join(self._not_tried())}"

    def _in_order(self) -> list[str]:
        return sorted(self._passed, key=lambda name: (name not in KINDS, not name.endswith("-D"), name))

    def _never_supported(self) -> list[str]:
        """The fewest features that account for the cases, since those of a missing kind say nothing more."""
        cases, listed = [[name for name in case if name not in self._supported] for case in self._unsupported], []
        while cases := [case for case in cases if case]:
            names = [name for case in cases for name in case]
            listed.append(max(names, key=lambda name: (name in KINDS or name.endswith("-D"), names.count(name))))
            cases = [case for case in cases if listed[-1] not in case]
        return listed

    def _not_tried(self) -> Iterator[str]:
        space, floats = self.space, self.space.dtype.kind not in "iu"
        if not self.is_whole:
            yield f"many combinations, since the run was short (raise or drop {option('count')})"
        pins = [option(name) for name in space.pinned if name not in ("dialect", "layout", "rules", "strict")]
        if pins := [option("kind")] * bool(space.kinds) + pins + [option("shape")] * bool(space.shape):
            yield f"other values of {', '.join(pins)}"
        if floats and not space.backward:
            yield f"gradients ({option('backward', True)})"
        if floats and space.finite:
            yield f"NaN and infinity (drop {option('finite')})"
        if unused := [name for name in WINDOW_KINDS if name not in space.windows]:
            yield f"{' and '.join(unused)} windows ({option('windows', ','.join(unused))})"
        if "avg" in self._supported and "divisor" in DIALECTS[space.said.dialect].names and not space.said.divisor:
            yield f"a fixed divisor ({option('divisor', 3)})"
        yield f"{(other := LAYOUTS[space.layout == LAYOUTS[0]])} ({option('layout', other)})"
        yield f"other types ({option('dtype')})"

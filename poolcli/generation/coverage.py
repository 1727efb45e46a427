"""What the cases of a run spanned, and what they left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.plan import Plan
from poolcli.core.rules import KINDS
from poolcli.core.spelling import option
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.factors import Setting
from poolcli.generation.space import CaseSpace
from poolcli.pool import Pool

_LINES = {
    "windows": ("kernel", "stride", "padding", "dilation"),
    "sizes": ("batch", "channels", "outputs per axis", "cells per window", "elements"),
}


def features(op: Pool, plan: Plan) -> list[str]:
    """What a kernel may support or not, beside the dtype and the layout."""
    axes, slides, quantisation = plan.axes, op.kernel is not None, plan.quantisation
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
        "a fixed divisor": op.divisor is not None,
        "zero points": quantisation.zero_point != 0,
        "rescaling": quantisation.ratio != 1 or quantisation.zero_point != quantisation.output_zero_point,
        "clamps": bool(op.clamp or op.activation),
    }
    return [plan.kind, f"{len(axes)}-D", *(name for name, holds in flags.items() if holds)]


def numbers(op: Pool, plan: Plan) -> dict[str, list[int]]:
    axes, channels = plan.axes, plan.channels * plan.planes_per_sample
    windows = {name: [getattr(axis, name) for axis in axes] for name in ("kernel", "stride", "dilation")}
    return {
        **(windows | {"padding": [side for a in axes for side in (a.lo, a.hi)]} if op.kernel else {}),
        "batch": [plan.planes * plan.channels // channels],
        "channels": [channels],
        "outputs per axis": [axis.out for axis in axes],
        "cells per window": [plan.taps],
        "elements": [math.prod(plan.input_shape)],
    }


@dataclass
class Coverage:
    space: CaseSpace
    is_whole: bool = False  # the run was as long as a default one
    passed_by_setting: Counter[Setting] = field(default_factory=Counter)
    _passed: set[str] = field(default_factory=set)
    _supported: set[str] = field(default_factory=set)
    _unsupported: set[tuple[str, ...]] = field(default_factory=set)
    _patterns: set[str] = field(default_factory=set)
    _spans: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    _tensors: set[str] = field(default_factory=set)

    def add(self, blueprint: Blueprint, outcome: str, judged: list[str]) -> None:
        factors, found = blueprint.factors, features(blueprint.op, blueprint.plan)
        if outcome == "unsupported":
            self._unsupported.add((factors.dtype, factors.layout, *found))
            return
        self._supported.update([factors.dtype, factors.layout, *found])
        if factors.backward and ("dx" in judged or outcome in ("crashed", "timed_out")):
            self._supported.add("gradients")
        elif factors.backward and outcome == "passed":
            self._unsupported.add(("gradients",))
        if outcome == "passed":
            self.passed_by_setting[factors.setting] += 1
            self._tensors.update(judged)
            self._passed.update(found)
            self._patterns.add(factors.data)
            for name, values in numbers(blueprint.op, blueprint.plan).items():
                self._spans[name].update(values)

    def as_json(self) -> dict[str, Any]:
        spans = {name: [min(values), max(values)] for name, values in self._spans.items()}
        passed = {"features": self._features(), "data": sorted(self._patterns), "spans": spans}
        passed |= {"dtypes": self._passed_values("dtype"), "layouts": self._passed_values("layout")}
        return {"passed": passed, "always_unsupported": self._never_supported(), "not_tried": list(self._not_tried())}

    def lines(self) -> Iterator[str]:
        if self._passed:
            frame = [*self._passed_values("dtype"), *self._passed_values("layout")]
            frame.append("forward and backward" if "dx" in self._tensors else "forward")
            if "indices" in self._tensors:
                frame.append("indices")
            yield f"Passed on {', '.join(frame)}: {', '.join(self._features())}"
            for title, names in _LINES.items():
                if spans := [f"{name} {_span(self._spans[name])}" for name in names if name in self._spans]:
                    yield f"  {title}: {', '.join(spans)}"
            yield f"  data: {', '.join(sorted(self._patterns, key=str.lower))}"
        if never := self._never_supported():
            yield f"Always unsupported: {', '.join(never)}"
        if not_tried := list(self._not_tried()):
            yield f"Not tried: {'; '.join(not_tried)}"

    def _passed_values(self, name: str) -> list[str]:
        found = {getattr(setting, name) for setting in self.passed_by_setting}
        return [value for value in self.space.values(name) if value in found]

    def _features(self) -> list[str]:
        return sorted(self._passed, key=lambda name: (name not in KINDS, not name.endswith("-D"), name))

    def _never_supported(self) -> list[str]:
        """The fewest features that account for the declined cases, since those of a missing kind say nothing more."""
        cases = [[name for name in case if name not in self._supported] for case in sorted(self._unsupported)]
        listed = sorted({case[0] for case in cases if len(case) == 1})
        while cases := [case for case in cases if case and not set(case) & set(listed)]:
            listed.append(Counter(name for case in cases for name in case).most_common(1)[0][0])
        return listed

    def _not_tried(self) -> Iterator[str]:
        """Only what the dialect has, and the user could ask for."""
        space = self.space
        if not self.is_whole:
            yield "many combinations, since the run was short"
        whole = CaseSpace({"dialect": space.dialect.name}, backward=None, is_broad=True)
        pins = []
        for name in space.listed:
            if any(value not in space.values(name) and whole.has(name, value) for value in whole.values(name)):
                pins.append(name)
        pins += [name for name in space.pinned if name in ("kernel", "stride", "padding", *space.dialect.options)]
        if space.shape:
            pins.append("shape")
        if pins:
            yield f"other values of {', '.join(map(option, pins))}"
        has_floats = any(name.startswith(("float", "bfloat")) for name in self._passed_values("dtype"))
        tried_gradients = "gradients" in self._supported or ("gradients",) in self._unsupported
        if has_floats and not tried_gradients and whole.has_gradients:
            yield "gradients"
        if has_floats and space.finite:
            yield f"NaN and infinity (drop {option('finite')})"


def _span(values: set[int]) -> str:
    return f"{min(values)}..{max(values)}" if len(values) > 1 else str(min(values))

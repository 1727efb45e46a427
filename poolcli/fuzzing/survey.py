"""Learns which settings a subject supports, declines, or takes on without handling.

Each setting gets a few probes: small, easy cases on which a wrong layout, type, kind or divisor cannot give the right
answer by chance. One right answer opens the setting for the search. If every probe is wrong, the setting is broken.
A value, such as `dtype=float16`, is unhandled if all its settings are broken while others are open. A broken setting
that no such value accounts for is a fault like any other.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from poolcli.casefiles.case import Case
from poolcli.core import dtypes
from poolcli.core.rules import EXTREMES
from poolcli.fuzzing.outcome import Outcome
from poolcli.fuzzing.unhandled import Unhandled, window_option
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.design import with_window
from poolcli.generation.factors import Factors, Setting, Size
from poolcli.generation.space import CaseSpace
from poolcli.generation.window_families import Window
from poolcli.subjects.library import Library
from poolcli.subjects.subject import Subject


class _Probe(NamedTuple):
    batch: int
    channels: int
    size: int  # of the last axis
    window: Window
    is_negative: bool = False  # for a search, whose data is otherwise positive


# They differ in everything, so that one ordinary fault spoils few of them.
_PROBES = (
    _Probe(2, 3, 8, Window(2, 2), is_negative=True),
    _Probe(1, 2, 7, Window(3, 2, 1)),
    _Probe(1, 8, 5, Window(3, 1, 1)),
    _Probe(1, 4, 8, Window(2, 2)),
    _Probe(1, 2, 9, Window(3, 2)),
    _Probe(1, 5, 9, Window(3, 3)),
)
_CONTEXTS = 4  # settings that a value alone spoils, after which its others are not probed
_CONTEXTS_DECLINED = 6  # likewise for a value that a program declines, since each case starts a process


class Survey:
    def __init__(self, space: CaseSpace, run: Callable[[Blueprint, Case | None], Outcome], subject: Subject) -> None:
        """`run` takes a blueprint, and a case with data of the survey's own if it has one."""
        self.space, self._run, self._is_program = space, run, subject.stateless
        self._language: Literal["python", "c", "program"] = "python"
        if subject.stateless or isinstance(subject, Library):
            self._language = "program" if subject.stateless else "c"
        self.open: dict[Setting, Outcome] = {}  # with the probe that passed
        self.broken: list[Setting] = []
        self.declined: list[Setting] = []
        self.forward_only: set[Setting] = set()
        self._works: set[tuple[str, Any]] = set()  # the fields and values of the open settings
        self._fixed: dict[str, Any] | None = None
        self._blame = Counter[tuple[str, Any, bool]]()  # a field, its value, and whether it was declined

    def settings(self) -> Iterator[Setting]:
        """Probes one setting after another, and gives each when it is done."""
        for setting in self.space.settings():
            novel = [each for each in setting._asdict().items() if each not in self._works]
            if any(self._blame[(*each, False)] >= _CONTEXTS for each in novel if each[0] not in self.space.listed):
                continue
            if self._is_program and any(self._blame[(*each, True)] >= _CONTEXTS_DECLINED for each in novel):
                continue
            self._probe(setting)
            if setting not in self.open and len(novel) == 1:
                self._blame[(*novel[0], setting not in self.broken)] += 1
            yield setting

    @property
    def unhandled(self) -> Unhandled:
        """A value is to blame if a broken setting has no other doubtful one, or none that is to blame already.

        A value that the user has listed is meant to work, so what goes wrong there is a fault.
        """
        handled = {name: self._open_values(name) for name in Setting._fields}
        values: dict[str, list[Any]] = {}
        doubtful = [[(n, v) for n, v in each._asdict().items() if v not in handled[n]] for each in self.broken]
        doubtful = [[each for each in suspects if each[0] not in self.space.listed] for suspects in doubtful]
        for suspects in sorted(doubtful, key=len) if self.open else ():
            if not any(value in values.get(name, ()) for name, value in suspects):
                for name, value in suspects:
                    values.setdefault(name, []).append(value)
        ordered = {name: values[name] for name in Setting._fields if name in values}
        return Unhandled(ordered, self._fixed or {}, handled, self._language)

    def _open_values(self, name: str) -> list[Any]:
        return [value for value in self.space.values(name) if (name, value) in self._works]

    def _probe(self, setting: Setting) -> None:
        failures = declines = 0
        for blueprint in self._probes(setting):
            outcome = self._run(blueprint, None)
            if outcome.kind == "passed" or (outcome.kind == "wrong" and "y" not in _wrong_values(outcome)):
                if failures and self._ignores_dtype(setting):
                    break
                self.open[setting] = outcome
                self._works.update(setting._asdict().items())
                self._follow_up(blueprint)
                return
            failures, declines = failures + outcome.failed, declines + (outcome.kind == "unsupported")
            if outcome.kind == "timed_out" or declines >= (1 if self.open else 3):
                break
        (self.broken if failures else self.declined).append(setting)

    def _probes(self, setting: Setting) -> Iterator[Blueprint]:
        """Those with a kernel that has passed elsewhere come first."""
        passed = next((each.case.plan.axes[-1].kernel for each in self.open.values() if each.case.op.kernel), None)
        seen = set()
        for number, probe in sorted(enumerate(_PROBES), key=lambda each: each[1].window.kernel != passed):
            sizes = [probe.size + 2 * (-1 - axis) for axis in range(-setting.dims, 0)]
            if setting.windows == "adaptive":  # the windows must not divide the input evenly
                sizes = [size + (size % 3 == 0) for size in sizes]
            is_negative = probe.is_negative and setting.kind in EXTREMES
            factors = with_window(Factors.plainest(setting), probe.window).changed(
                batch=probe.batch,
                channels=probe.channels,
                input=tuple(sizes),
                output=(3,) * setting.dims,
                data="negative" if is_negative else "positive",
                seed=self.space.seed + number,
            )
            if (blueprint := self.space.admit_nearest(factors)) and blueprint.factors not in seen:
                seen.add(blueprint.factors)
                yield blueprint

    def _ignores_dtype(self, setting: Setting) -> bool:
        """Positive integers compare as floats do. So this gives it another type's bytes, under each name."""
        element = dtypes.TYPES[setting.dtype]
        for twin, passed in self.open.items():
            if twin == setting._replace(dtype=twin.dtype) and dtypes.TYPES[twin.dtype].size == element.size:
                blueprint = self.space.admit(Factors.of(passed.case).changed(dtype=setting.dtype, backward=False))
                if blueprint is None or "y" not in passed.tensors:
                    continue
                outcome = self._run(blueprint, blueprint.case_with("probe", passed.case.x.view(element.dtype), None))
                if (
                    outcome.kind == "wrong"
                    and outcome.tensors["y"].array.tobytes() == passed.tensors["y"].array.tobytes()
                ):
                    return True
        return False

    def _follow_up(self, passed: Blueprint) -> None:
        setting = passed.factors.setting
        if self._fixed is None and setting.windows == "sliding":
            self._fixed = self._fixed_options(passed.factors)
            self.space = self.space.with_pins(self._fixed)
        # A program declines a case whole, so one that has no gradient must not be asked for it.
        blueprint = self.space.admit(passed.factors.changed(backward=True)) if self._is_program else None
        if blueprint and blueprint.factors.backward and not self.space.backward:
            outcome = self._run(blueprint, None)
            if outcome.kind == "unsupported" or (outcome.kind == "passed" and "dx" not in outcome.tensors):
                self.forward_only.add(setting)

    def _fixed_options(self, passed: Factors) -> dict[str, Any]:
        fixed: dict[str, Any] = {}
        for name, changed in _other_windows(passed.changed(data="positive")).items():
            own, others = window_option(passed, name), filter(None, map(self.space.admit, changed))
            kinds = (self._run(each, None).kind for each in others if window_option(each.factors, name) != own)
            supported = (kind for kind in kinds if kind != "unsupported")
            first = next(supported, "passed")
            if first != "passed" and "passed" not in supported:
                fixed[name] = own
            elif name == "kernel":  # a kernel that takes any size but ignores another option has an ordinary fault
                break
        return fixed


def _other_windows(passed: Factors) -> dict[str, list[Factors]]:
    """For each option, changes to a window that passed. If all of them fail, the code is built for that one value."""
    kernels = [passed.with_window(Size("kernel"), kernel) for kernel in (3, 2, 4, 5)]
    odd = tuple(passed.input_for(axis, 3) + 1 for axis in passed.axes)
    numbered = passed.changed(named_padding=None)
    return {
        "kernel": [other for each in kernels for other in (each, each.with_window(Size("stride"), each.kernel[-1]))],
        "stride": [passed.with_window(Size("stride"), stride) for stride in (1, 2, 3)],
        "padding": [
            *(numbered.with_size(Size("padding"), padding) for padding in (0, 1)),
            passed.changed(named_padding="same", input=odd),
        ],
        "dilation": [passed.with_window(Size("dilation"), dilation) for dilation in (2, 3)],
        "ceil_mode": [passed.changed(ceil_mode=True, input=odd)],
    }


def _wrong_values(outcome: Outcome) -> list[str]:
    assert outcome.report is not None
    return [*(each.tensor for each in outcome.report.mismatches), *outcome.report.wrong_types]

"""Finds the rules that a subject follows, by probes on which the choices of each rule differ."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes
from poolcli.core.plan import Plan
from poolcli.core.rules import CHOICES, RULES, Rule
from poolcli.core.tasks import RESULTS
from poolcli.dialects import DIALECTS
from poolcli.dialects.conditions import Request
from poolcli.errors import PoolError
from poolcli.explaining.plans import normal_form
from poolcli.fuzzing.probes import RARE_STYLES, probes
from poolcli.fuzzing.requested import Requested, untested_line
from poolcli.generation.data import NOT_FINITE
from poolcli.generation.fields import factors_of
from poolcli.generation.space import CaseSpace
from poolcli.judging.judge import Judge
from poolcli.pool import Pool, edited
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from poolcli.subjects.subject import Answer, Subject
from poolcli.tensors.blocks import Source

_SHOWINGS = 4  # probes that must tell each two choices apart
_MAX_REFUSALS = 16  # in a row, after which a style of probe is given up
_DEFINITE = {name: [choice for choice in choices if choice != "open"] for name, choices in CHOICES.items()}


@dataclass(frozen=True)
class Identity:
    """A rule is None if the subject cannot show it. `dialects` fit every rule seen, the closest first."""

    rules: dict[str, str | None]
    dialects: list[str]
    candidates: dict[str, list[str]]  # for each rule, the choices that were not ruled out
    irregular: list[str]  # rules of which no one choice gives all results
    kinds: list[str]
    untested: list[str]  # what the user asked for by name, and the subject answered no probe on

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        lines = [f"It pools as {', '.join(self.kinds)}, by these rules:"]
        for name, choice in self.rules.items():
            if choice:
                lines.append(f"  {name}={choice}: {RULES[name].meanings[choice]}")
            elif name in self.irregular:
                lines.append(f"  {name}: no one choice gives all its results")
            elif len(self.candidates[name]) < len(_DEFINITE[name]):
                lines.append(f"  {name}: {' or '.join(self.candidates[name])}")
        unseen = [
            name for name, left in self.candidates.items() if left == _DEFINITE[name] and name not in self.irregular
        ]
        lines += [f"It cannot show: {', '.join(unseen)}", f"Dialects that fit: {', '.join(self.dialects) or 'none'}"]
        return "\n".join([*lines, untested_line(self.untested)] if self.untested else lines)


@dataclass(frozen=True)
class _Sighting:
    probe: Case
    name: str
    tensor: Source

    def fits(self, plan: Plan, lenient: bool = False) -> bool:
        gradient = self.probe.gradient if self.name == "dx" else Gradient()
        judge = Judge(Source.of(self.probe.x, "x"), {self.name: self.tensor}, gradient, lenient=lenient)
        return judge.fits(plan, self.name) and judge.passes(plan, self.name)


class Identifier:
    def __init__(self, subject: Subject, space: CaseSpace) -> None:
        self._subject, self._space = subject, space
        self._possible = {name: list(choices) for name, choices in _DEFINITE.items()}
        self._sightings: dict[str, list[_Sighting]] = {}  # by the rule that they were for
        self._irregular: list[str] = []
        self._complaint = "it supported none"
        self._requested = Requested(space.listed, subject.requested)
        self._answer = cache(self._ask)
        self._probes = cache(lambda *key: list(probes(space, *key)))

    def identity(self) -> Identity:
        space, floats = self._space, dtypes.is_float(self._space.dtype)
        offered = {
            kind: self._dims_for(kind) for kind in space.listed.get("kind") or ("max", "avg", "lp", "min", "sum")
        }
        kinds = {kind: dims for kind, dims in offered.items() if dims}
        if not kinds:
            raise PoolError(f"the subject answered no plain probe as pooling does: {self._complaint}")
        for result, name in itertools.product(("y", "indices", "dx") if space.backward else ("y", "indices"), CHOICES):
            for kind in [kind for kind in kinds if RULES[name].affects(kind, result, floats)][:2]:
                if len(self._possible[name]) > 1 and name not in self._irregular:
                    self._narrow(RULES[name], kind, kinds[kind], result)
        rules = {name: left[0] if len(left) == 1 else None for name, left in self._possible.items()}
        return Identity(rules, self._dialects(), self._possible, self._irregular, list(kinds), self._requested.untested)

    def _dims_for(self, kind: str) -> int | None:
        """The number of axes in which it does this kind of pooling at all."""
        for dims in [self._space.dims] if self._space.dims else (2, 1, 3):
            answered = (self._sighting(probe, "y") for probe in self._probes(kind, dims, "plain")[:_MAX_REFUSALS])
            sightings = list(itertools.islice(filter(None, answered), 3))
            if sightings and all(self._fitting(sighting) for sighting in sightings):
                self._sightings.setdefault("", []).extend(sightings)
                return dims
            self._complaint = "its results fit no rules" if sightings else self._complaint
        return None

    def _narrow(self, rule: Rule, kind: str, dims: int, result: str) -> None:
        shown = Counter[tuple[str, str]]()
        for style in self._styles(rule):
            refusals = 0
            for probe in self._probes(kind, dims, style):
                pairs = itertools.combinations(_DEFINITE[rule.name], 2)
                wanted = [pair for pair in pairs if shown[pair] < _SHOWINGS and {*pair} & {*self._possible[rule.name]}]
                if (
                    not wanted
                    or refusals >= _MAX_REFUSALS
                    or (style in RARE_STYLES[1:] and len(self._possible[rule.name]) == 1)
                ):
                    break
                if not (told_apart := self._told_apart(probe, rule, result, wanted)):
                    continue
                sighting = self._sighting(probe, result)
                refusals = 0 if sighting else refusals + 1
                if sighting and self._learn(rule, sighting):
                    # Both of a pair still fit where another rule, not yet known, hides the difference.
                    shown.update(pair for pair in told_apart if not {*pair} <= {*self._possible[rule.name]})
                elif sighting and style not in RARE_STYLES and probe.op.padding != "same":
                    self._irregular.append(rule.name)
                    self._possible[rule.name], self._sightings[rule.name] = list(_DEFINITE[rule.name]), []
                    return
            if shown and style == "sliding" and len(self._possible[rule.name]) == 1:
                return
        left, transposed = self._possible[rule.name], self._probes(kind, dims, "transposed")[:_SHOWINGS]
        if shown and len(left) == 2 and rule.results == ("indices",):
            # Two ways to count that are one and the same in the only layout that it takes.
            pair = [(left[0], left[1])]
            seen = any(self._told_apart(each.probe, rule, result, pair) for each in self._sightings[rule.name])
            if not seen and any(self._told_apart(probe, rule, result, pair) for probe in transposed):
                self._possible[rule.name] = left[:1]

    def _styles(self, rule: Rule) -> list[str]:
        """Which probes matter to a rule is found by trying them; only the requests that they are made of differ."""
        is_free = not any(self._space.pinned.get(name) for name in ("kernel", "global_pool", "output_size"))
        is_useful = {
            "sliding": True,
            "flagged": rule.kinds == ("avg",),
            "adaptive": is_free and rule.acts_on == "windows",
            "wild": True,
            "transposed": rule.results == ("indices",) and "layout" not in self._space.listed,
        }
        return [style for style, useful in is_useful.items() if useful]

    def _told_apart(self, probe: Case, rule: Rule, result: str, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        likeliest, x = {name: left[0] for name, left in self._possible.items()}, Source.of(probe.x, "x")

        @cache
        def outcome(plan: Plan | None) -> dtypes.Array:
            if plan is None or (result == "dx" and plan.output_shape != probe.plan.output_shape):
                return np.zeros(0)
            return dtypes.numbers(Job(plan, Reference()).result(result, x, probe.gradient))

        plans = {choice: _plan(probe, likeliest | {rule.name: choice}, result) for choice in _DEFINITE[rule.name]}
        differing = (pair for pair in pairs if plans[pair[0]] != plans[pair[1]])
        return [pair for pair in differing if not _alike(*(outcome(plans[choice]) for choice in pair))]

    def _learn(self, rule: Rule, sighting: _Sighting) -> bool:
        fitting = self._fitting(sighting)
        for name in fitting[0] if fitting else ():
            if name not in self._irregular and (name == rule.name or not sighting.probe.op.count_include_pad):
                self._possible[name] = [c for c in self._possible[name] if any(each[name] == c for each in fitting)]
        self._sightings.setdefault(rule.name, []).extend([sighting] if fitting else [])
        return bool(fitting)

    def _fitting(self, sighting: _Sighting) -> list[dict[str, str]]:
        """The mixtures of what is still possible that give it."""
        plan, fits = sighting.probe.plan, cache(sighting.fits)
        names = [name for name in CHOICES if RULES[name].affects(plan.kind, sighting.name, plan.element.is_float)]
        mixtures = _mixtures({name: self._possible[name] for name in names})
        return [each for each in mixtures if (ruled := _plan(sighting.probe, each, sighting.name)) and fits(ruled)]

    def _sighting(self, probe: Case, name: str) -> _Sighting | None:
        """None also where it takes the answer from what a case works out, such as the output's shape."""
        answers = [self._answer(case, name == "dx").tensors.get(name) for case in _twins(probe)]
        if not (first := answers[0]) or (name == "indices" and dtypes.is_float(first.dtype)):
            return None
        values = dtypes.numbers(first.whole())
        agree = all(other and _alike(values, dtypes.numbers(other.whole())) for other in answers[1:])
        self._requested.tested(factors_of(probe), [name])
        return _Sighting(probe, name, first) if agree else None

    def _ask(self, case: Case, backward: bool) -> Answer:
        answer = self._subject.answer(case if backward else replace(case, dy=None))
        if answer.trouble == "timed_out":
            raise PoolError(f"the subject gave {answer.detail} on {case!r}; mend that, or raise the timeout")
        if answer.trouble == "crashed":
            self._complaint = answer.headline
        return answer

    def _dialects(self) -> list[str]:
        distances = {name: _distance(name, self._sightings, self._irregular) for name in DIALECTS}
        return sorted(
            (name for name, distance in distances.items() if distance), key=lambda name: distances[name] or ()
        )


def _mixtures(choices: Mapping[str, Sequence[str]]) -> Iterator[dict[str, str]]:
    return (dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values()))


def _plan(probe: Case, rules: Mapping[str, str], result: str) -> Plan | None:
    """Under these rules, but without those that cannot matter."""
    laying = {name: choice for name, choice in rules.items() if RULES[name].acts_on == "windows"}
    try:
        plan = _laid(probe.op, probe.x.shape, probe.x.dtype, tuple(laying.items()))
    except PoolError:
        return None
    plan = replace(plan, rules=plan.rules.overridden(rules))
    is_refused = plan.requantises and plan.element.size == 8 and plan.rules.scaling != "exact"
    return None if is_refused else normal_form(plan, result, probe.pattern not in ("NaN", "infinite"))


@lru_cache(maxsize=64)
def _laid(op: Pool, shape: dtypes.Shape, dtype: dtypes.DType, rules: tuple[tuple[str, str], ...]) -> Plan:
    return resolve(edited(op, rules=dict(rules)), shape, dtype)


@lru_cache(maxsize=64)
def _twins(probe: Case) -> list[Case]:
    """The probe, and the same options in each dialect that works out other windows or another flag from them."""
    twins = {(probe.plan.axes, probe.count_include_pad or probe.plan.kind != "avg"): probe}
    for twin in _in_dialects(probe):
        twins.setdefault((twin.plan.axes, twin.count_include_pad or twin.plan.kind != "avg"), twin)
    return [
        replace(twin, dy=twin.dy if twin.dy is None else np.resize(twin.dy, twin.plan.output_shape))
        for twin in twins.values()
    ]


def _in_dialects(probe: Case) -> Iterator[Case]:
    for name in DIALECTS:
        twin = replace(probe, op=edited(probe.op, dialect=name))
        with contextlib.suppress(PoolError):
            resolve(twin.op, twin.x.shape, twin.x.dtype)
            yield twin


def _alike(a: dtypes.Array, b: dtypes.Array) -> bool:
    with np.errstate(all="ignore"):
        return a.shape == b.shape and np.allclose(a, b, 1e-2 * (a.dtype.kind == "f"), 0, equal_nan=True)


def _distance(dialect: str, sightings: Mapping[str, list[_Sighting]], irregular: list[str]) -> tuple[int, int] | None:
    """None if the dialect does not give them. Else how many it would refuse, and how many it leaves open."""
    left_open = refused = 0
    unsteady = {
        name: _DEFINITE[name] if name in irregular else each for name, each in DIALECTS[dialect].unsteady.items()
    }
    for sighting in itertools.chain(*sightings.values()):
        case, task = sighting.probe, RESULTS[sighting.name].task
        op = edited(case.op, dialect=dialect)
        try:
            plan = resolve(op, case.x.shape, case.x.dtype, task)
        except PoolError:
            return None
        paths = _mixtures(unsteady if case.pattern in NOT_FINITE else {})
        if not any(sighting.fits(replace(plan, rules=plan.rules.overridden(path)), lenient=True) for path in paths):
            return None
        left_open += not sighting.fits(plan) or (plan.rules.nan == "open" and case.pattern == "NaN")
        refused += not all(limit.holds(Request(op, plan, task)) for limit in DIALECTS[dialect].all_limits)
    return refused, left_open

"""Decides which case comes next, and when a run has had enough.

Cases come from several sources: the covering design, the comparisons of the code under test, and neighbours and
mutations of the paths found so far. A path is a small case that reached new edges in the code or, if the subject gives
no feedback, the first case of its setting and family of windows. Each source has a share of the run's cost, and the one
that is furthest behind goes next. Cost is counted in cases, cells and taps, never in time, so a seed always gives the
same run.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from poolcli.casefiles.case import Case
from poolcli.casefiles.folders import case_name
from poolcli.generation import coverage, mutation
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.design import Design
from poolcli.generation.factors import Factors, Setting
from poolcli.generation.mutation import MOST_WORK, SMALL_WORK, Mutator, Reach
from poolcli.generation.neighbours import Neighbours
from poolcli.generation.sampler import Sampler
from poolcli.generation.space import CaseSpace
from poolcli.generation.steering import Steering

# Costs are in cells and taps of the reference. A case costs this much before it has any.
CASE_COST = 45_000
PACK_CASES = 1000  # that `cases` writes by default
_PACK_COST = 4 * PACK_CASES * CASE_COST  # after which it ends sooner, as it does on a large pinned shape
_RUN_COSTS = (150e6, 520e6, 620e6, 700e6)  # of a default run, by how many pairs of a dtype and a layout it has
_WORK_STEPS = (2**17, 2**21, 2**25)
_DECLINES = 8  # after which a feature that was never accepted is seldom tried
_RETRY_SHARE = 0.05
_ATTEMPTS = 200  # in a row without an admitted case, after which the space counts as exhausted


class Feedback(Protocol):
    @property
    def edges(self) -> frozenset[int]: ...
    @property
    def comparisons(self) -> frozenset[tuple[int, int, int]]: ...


@dataclass(frozen=True, eq=False)
class _Path:
    factors: Factors
    constants: list[int]


@dataclass(frozen=True)
class Drawn:
    blueprint: Blueprint
    source: str
    path: Hashable = None  # what stands for its path where there is no feedback

    @property
    def wants_feedback(self) -> bool:
        """A traced run is slow, so of the large cases only those that aim at a branch get one."""
        return self.blueprint.work <= (MOST_WORK // 2 if self.source == "steering" else 2 * SMALL_WORK)


class Schedule:
    def __init__(self, space: CaseSpace) -> None:
        self.space, self._rng = space, Sampler(space.seed)
        self.settings: list[Setting] = []
        self.most_work = _WORK_STEPS[-1]  # in one case
        self._retried: list[Setting] = []
        self._weights: list[float] = []
        self._forward_only: set[Setting] = set()
        self._design, self._steering = Design(space, self._rng), Steering()
        self._mutator = Mutator(self._design, self._rng, self.settings)
        self._neighbours = Neighbours(self._rng, self.settings)
        self._paths: list[_Path] = []
        self._known: set[Hashable] = set()  # edges, or what stands for paths
        self._accepted: set[str] = set()
        self._declined = Counter[str]()
        self._turns = Counter[str]()
        self._sources: dict[str, tuple[float, Callable[[], tuple[Factors | None, Hashable]]]] = {
            "design": (27, self._designed),
            "retry": (2, self._designed_again),
            "steering": (11, self._steered),
            "neighbour": (26, self._neighbouring),
            "variation": (12, partial(self._mutated, "variation", self._mutator.varied)),
            "near": (18, partial(self._pushed, "near", mutation.NEAR)),
            "far": (14, partial(self._pushed, "far", mutation.FAR)),
            "extreme": (11, partial(self._pushed, "extreme", mutation.EXTREME)),
            "huge": (5, partial(self._mutated, "huge", self._mutator.huge)),
            "sequence": (7, partial(self._mutated, "sequence", self._mutator.after_a_twin)),
        }
        # The costly sources start late, so that a short run has small cases.
        self._spent = dict.fromkeys(self._sources, 0.0) | {"far": 20 * CASE_COST, "extreme": 60 * CASE_COST}
        self._spent["huge"] = 60 * CASE_COST

    def open(self, setting: Setting, has_backward: bool = True) -> None:
        """From now on cases are drawn in this setting too."""
        self.settings.append(setting)
        self._weights.append(_weight(setting, self.settings[0]))
        if not has_backward:
            self._forward_only.add(setting)

    def retry(self, settings: list[Setting]) -> None:
        """These are tried now and then, and opened if the subject takes a case."""
        self._retried = settings

    def narrow(self, space: CaseSpace) -> None:
        self.space = space

    def limit_work(self, work: float) -> None:
        """In coarse steps, so that a little noise in a subject's speed changes nothing."""
        self.most_work = max([SMALL_WORK, *(step for step in _WORK_STEPS if step <= work)])

    def without_sequences(self) -> None:
        del self._sources["sequence"]

    @property
    def is_spent(self) -> bool:
        variants = min(len({(setting.dtype, setting.layout) for setting in self.settings}), len(_RUN_COSTS))
        has_free_windows = "kernel" not in self.space.pinned and any(
            each.windows == "sliding" for each in self.settings
        )
        breadth = min(0.4 + 0.1 * len(self.settings), 1) if has_free_windows else 0.3
        return sum(self._spent.values()) >= _RUN_COSTS[max(variants - 1, 0)] * breadth

    def next(self) -> Drawn | None:
        """None if nothing more can be drawn."""
        for _ in range(_ATTEMPTS if self.settings else 0):
            source = min(self._sources, key=lambda name: self._spent[name] / self._sources[name][0])
            factors, path = self._sources[source][1]()
            self._spent[source] += CASE_COST / 10
            if factors is None:  # it has nothing now, and must not make up for that later
                self._spent[source] += CASE_COST / 10
                continue
            if factors.setting in self._forward_only:
                factors = factors.changed(backward=False)
            blueprint = self.space.admit_nearest(factors)
            if blueprint and self._is_worth_a_run(blueprint, source):
                return Drawn(blueprint, source, path)
        return None

    def learn(
        self, drawn: Drawn, outcome: str, tensors: int, feedback: Feedback | None = None, extra: float = 0
    ) -> None:
        """`tensors` is how many results were judged, and `extra` what the subject's calls cost beside that."""
        blueprint, features = drawn.blueprint, coverage.features(drawn.blueprint.op, drawn.blueprint.plan)
        judging = (CASE_COST / 2 + blueprint.reference_work) * (tensors + 1) / 2 if tensors else 0
        self._spent[drawn.source] += CASE_COST / 2 + judging + blueprint.work * (tensors + 1) / 12 + extra
        if outcome != "unsupported":
            self._accepted.update(features)
        elif len(unknown := set(features) - self._accepted) == 1:
            self._declined.update(unknown)
        if outcome != "unsupported" and blueprint.factors.setting not in self.settings:
            self.open(blueprint.factors.setting)
        self.learn_path(drawn, outcome, feedback)

    def learn_path(self, drawn: Drawn, outcome: str, feedback: Feedback | None) -> None:
        blueprint = drawn.blueprint
        if outcome not in ("passed", "unsupported"):  # the search goes on from what works, to find the other faults
            return
        signs: set[Hashable] = set(feedback.edges) if feedback else {drawn.path} - {None}
        is_new = not signs <= self._known
        if is_new and outcome == "passed" and blueprint.work <= SMALL_WORK:
            self._neighbours.add(blueprint.factors.changed(earlier=(), interposed=None))
        if feedback and (is_new or self._rng.random() < 0.05):
            constants = self._steering.learn(blueprint, feedback.comparisons)
        else:
            constants = []
        if feedback and drawn.path is not None and drawn.path not in self._known and self._rng.random() < 0.15:
            is_new = True  # code that is shared, or not traced, can still behave otherwise under other windows
            signs.add(drawn.path)
        if is_new and (feedback or outcome == "passed"):
            self._known |= signs
            if outcome == "passed":
                self._paths.append(_Path(blueprint.factors.changed(earlier=(), interposed=None), constants))

    def _is_worth_a_run(self, blueprint: Blueprint, source: str) -> bool:
        if blueprint.factors.setting not in self.settings and source != "retry":
            return False
        limit = self.most_work if source == "huge" else min(self.most_work, 4 * MOST_WORK)
        is_large = blueprint.work > limit or blueprint.reference_work > MOST_WORK
        if is_large and source != "design":  # only pins make the design's cases large
            return False
        features = coverage.features(blueprint.op, blueprint.plan)
        is_declined = any(self._declined[name] >= _DECLINES and name not in self._accepted for name in features)
        return not is_declined or self._rng.random() < _RETRY_SHARE

    def _designed(self) -> tuple[Factors, Hashable]:
        factors, path = self._design.draw(self._rng.choices(self.settings, self._weights)[0])
        return mutation.reduced(factors, SMALL_WORK), path

    def _designed_again(self) -> tuple[Factors | None, Hashable]:
        if not self._retried:
            return None, None
        factors, path = self._design.draw(self._rng.draw("retry", self._retried))
        return mutation.reduced(factors, SMALL_WORK // 8), path

    def _steered(self) -> tuple[Factors | None, Hashable]:
        factors = self._steering.proposal()
        return factors and factors.changed(earlier=(), interposed=None, seed=self._rng.getrandbits(48)), None

    def _neighbouring(self) -> tuple[Factors | None, Hashable]:
        factors = self._neighbours.next()
        return factors and self._mutator.with_telling_data(mutation.reduced(factors, SMALL_WORK // 2), None), None

    def _next_path(self, source: str) -> _Path | None:
        """Each source goes round all paths, in steps that spread it over them."""
        if not self._paths:
            return None
        self._turns[source] += 1
        return self._paths[int(self._turns[source] * 0.6180339887 % 1 * len(self._paths))]

    def _mutated(self, source: str, mutate: Callable[[Factors, Hashable], Factors]) -> tuple[Factors | None, Hashable]:
        path = self._next_path(source)
        return mutate(path.factors, path) if path else None, None

    def _pushed(self, source: str, reach: Reach) -> tuple[Factors | None, Hashable]:
        path = self._next_path(source)
        return self._mutator.pushed(path.factors, path, reach, path.constants) if path else None, None


def drawn_cases(space: CaseSpace, count: int | None = None) -> Iterator[Case]:
    """The cases of a run without a subject. Whatever the count, the first ones are the same."""
    schedule, cost = Schedule(space), 0
    schedule.most_work = MOST_WORK
    schedule.without_sequences()
    space.require_cases()
    for setting in space.settings():
        schedule.open(setting)
    for number in range(count or PACK_CASES):
        if (count is None and cost > _PACK_COST) or (drawn := schedule.next()) is None:
            return
        schedule.learn(drawn, "passed", tensors=1, extra=drawn.blueprint.work)  # every cell of it is stored
        cost += drawn.blueprint.work
        yield drawn.blueprint.case(case_name(number))


def _weight(setting: Setting, first: Setting) -> float:
    """Its share of the design. Libraries have most code for what networks use most."""
    by_windows = {"sliding": (0.35, 1, 0.35)[setting.dims - 1], "global": 0.1, "adaptive": 0.15}[setting.windows]
    by_kind = 1 if setting.kind in ("max", "avg") else 0.4
    return by_windows * by_kind * (0.25 if setting.divisor else 1) * (2 if setting.dtype == first.dtype else 1)

"""Plans a run as a covering design over all that real kernels specialise on, and draws its cases."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from poolcli.casefiles.case import Case
from poolcli.casefiles.folders import case_name
from poolcli.core import dtypes
from poolcli.core.plan import Axis
from poolcli.core.rules import EXTREMES, KINDS
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.generation import covering, data
from poolcli.generation.builder import BATCHES, CHANNELS, PLANES, CaseBuilder
from poolcli.generation.covering import Combination, Row, Sampler, crossing
from poolcli.generation.space import CaseSpace
from poolcli.generation.window_families import WINDOWS, Window

Border: TypeAlias = tuple[int | None, bool, bool | None]  # the sizes' parity, ceil mode and count_include_pad

_LEAST_CASES = 600  # in a default run
_RUN_WORK = 2**29  # cells and taps after which a default run ends, as it does on a large pinned shape
_USUAL_WORK, _MOST_WORK = 60_000, 1_200_000  # in a case; the latter only where a combination needs it
_ATTEMPTS = 4
_PLAINEST: Row = {"plane": "small", "channels": "one", "batch": "one", "border": (None, False, None), "codes": "plain"}
_USUAL_AXES = (Axis(0, 0, 2, 2),) * 2


class Design:
    def __init__(self, space: CaseSpace) -> None:
        self._space, self._refusals = space, Counter[str]()
        self._axes: dict[tuple[str, Window], tuple[Axis, ...]] = {}  # of what the dialect accepts
        spans = {"sliding": ("part", "plane"), "global": ("global",), "adaptive": ("adaptive",)}
        wanted, dims = [span for name in space.windows for span in spans[name]], space.dims
        implied = "lp" if "power" in space.pinned else "avg" if "divisor" in space.pinned else None
        for kind in space.kinds or ([implied] if implied else sorted(KINDS, key=lambda kind: kind == "min")):
            is_main = space.kinds or len({kind for kind, _ in self._axes}) < 2
            for window in WINDOWS:
                if window.spans in wanted and dims in (None, window.dims) and (is_main or window.for_all_kinds):
                    self._admit(kind, window)
            if space.kinds and not any(key[0] == kind for key in self._axes):
                self._refuse()
            self._refusals = Counter() if space.kinds else self._refusals
        if not self._axes:
            self._refuse()
        kinds, floats = list(dict.fromkeys(kind for kind, _ in self._axes)), dtypes.is_float(space.dtype)
        self._patterns = {kind: data.patterns_for(kind, floats, space.finite) for kind in kinds}
        self._borders = {kind: self._borders_of(kind) for kind in kinds}
        self._factors = self._all_factors(kinds)
        self._work = cache(self._estimate)
        self.is_covered = False

    def cases(self, count: int | None = None) -> Iterator[Case]:
        """Without a count, enough to cover the design. Whatever the count, the first cases are the same."""
        number = work = 0
        for turn in itertools.count():
            rng, drawn = Sampler((self._space.seed, turn)), number
            for row in covering.cover(self._factors, self._wanted(), self._allows, _shows, rng):
                if number == count or (count is None and (work > _RUN_WORK or (turn and number >= _LEAST_CASES))):
                    return
                if draft := self._draft(row, rng):
                    case = draft.case(case_name(number))
                    number, work = number + 1, work + case.work
                    yield case
            if number == drawn:
                self._refuse()
            self.is_covered = True

    def _refuse(self) -> None:
        raise PoolError(f"no case fits these options: {self._refusals.most_common(1)[0][0]}")

    def _draft(self, row: Row, rng: Sampler) -> CaseBuilder | None:
        for _ in range(_ATTEMPTS):
            try:
                return CaseBuilder(self._space, row, rng)
            except PoolError as error:
                self._refusals[str(error)] += 1
        return None

    def _admit(self, kind: str, window: Window) -> None:
        rng = Sampler(0)
        rows = (_PLAINEST | {"kind": kind, "window": window, "plane": plane} for plane in ("small", "tiny"))
        if draft := next(filter(None, (self._draft(row, rng) for row in rows)), None):
            samples = [
                draft,
                *filter(None, (self._draft(_PLAINEST | {"kind": kind, "window": window}, rng) for _ in range(2))),
            ]
            self._axes[kind, window] = max((each.plan for each in samples), key=lambda plan: plan.taps).axes

    def _borders_of(self, kind: str) -> list[Border]:
        """A flag varies only if the dialect takes it both ways."""
        window = next(window for each, window in self._axes if each == kind)

        def takes(name: str, border: Border) -> bool:
            draft = self._draft(_PLAINEST | {"kind": kind, "window": window, "border": border}, Sampler(0))
            return name not in self._space.pinned and draft is not None and name in draft.options

        ceil_modes = [False, True] if takes("ceil_mode", (None, True, None)) else [False]
        has_flag = kind == "avg" and all(takes("count_include_pad", (None, False, flag)) for flag in (False, True))
        return list(itertools.product((0, 1), ceil_modes, (True, False) if has_flag else (None,)))

    def _all_factors(self, kinds: list[str]) -> dict[str, Sequence[Hashable]]:
        space, floats = self._space, dtypes.is_float(self._space.dtype)
        known = DIALECTS[space.said.dialect].options
        codes = ["plain"] + ["odd", "extreme"] * (not floats and "zero_point" in known)
        codes += ["rescaled"] * (not floats and "output_zero_point" in known)
        return {
            "kind": kinds,
            "window": list(dict.fromkeys(window for _, window in self._axes)),
            "plane": list(PLANES),
            "channels": list(CHANNELS),
            "batch": list(BATCHES),
            "border": list(dict.fromkeys(border for kind in kinds for border in self._borders[kind])),
            "data": list(dict.fromkeys(pattern for kind in kinds for pattern in self._patterns[kind])),
            "codes": codes + ["clamped"] * ("activation" in known),
        }

    def _wanted(self) -> list[Combination]:
        """Every pair, with a kind and a window counting as one feature; and more for the windows that all tune."""
        factors = self._factors
        others = [name for name in factors if name not in ("kind", "window")]
        pairs = itertools.combinations(["kind", *others], 2)
        wanted = [each for pair in pairs for each in crossing(**{name: factors[name] for name in pair})]
        for kind, window in self._axes:
            groups = [{name: factors[name]} for name in others]
            if kind in factors["kind"][:2] and (window.tuned or window.varied):
                groups.append({"border": factors["border"], "plane": ["small", "wide", "wider"]})
            if kind in factors["kind"][:2] and window.tuned:
                more = [
                    ("plane", "channels"),
                    ("batch", "channels"),
                    ("border", "data" if kind in EXTREMES else "batch"),
                ]
                groups += [{name: factors[name] for name in pair} for pair in more]
                groups.append({"plane": ["wide"], "data": factors["data"]})
            wanted += [each for group in groups for each in crossing(kind=[kind], window=[window], **group)]
        wanted = [each for each in wanted if "countless" not in each[1] or each[0] == ("kind", "batch")]
        return wanted + crossing(kind=factors["kind"][:2], window=factors["window"][:1], batch=["countless"])

    def _allows(self, start: Row, row: Row) -> bool:
        kind, window, border = row.get("kind"), row.get("window"), row.get("border")
        if kind and (
            (window and (kind, window) not in self._axes)
            or (border and border not in self._borders[kind])
            or row.get("data", "plain") not in self._patterns[kind]
        ):
            return False
        if window and window.planes and row.get("plane") not in (None, *window.planes):
            return False
        if window and border and window.spans != "part" and (border[1] or border[2] is False):
            return False
        needed, work = (self._work(*map(each.get, ("window", "plane", "channels", "batch"))) for each in (start, row))
        return needed <= (_MOST_WORK if len(start) < 4 else 2 * _USUAL_WORK) and work <= max(_USUAL_WORK, 1.5 * needed)

    def _estimate(self, window: Window | None, plane: str | None, channels: str | None, batch: str | None) -> float:
        """Cells and taps, with the least for what is not chosen yet."""
        axes = next((axes for key, axes in self._axes.items() if key[1] == window), _USUAL_AXES)
        long, short, cells = (statistics.fmean(sizes or [0]) for sizes in PLANES[plane or "tiny"])
        counts = [*[2, short][3 - len(axes) :], long]
        per_window = math.prod(axis.stride for axis in axes) + math.prod(axis.kernel for axis in axes)
        if window and window.spans != "part" and "kernel" not in self._space.pinned:
            work = 2 * cells
        elif long:
            work = math.prod(counts) * per_window
        else:
            work = cells * per_window / math.prod(axis.stride for axis in axes)
        planes = statistics.fmean(BATCHES[batch or "one"])
        return work * planes * (1 if batch == "countless" else statistics.fmean(CHANNELS[channels or "one"]))


def _shows(row: Row, group: tuple[str, ...]) -> bool:
    """Whether the data would show a fault in the windows or sizes. In a long sum, only exact data shows one cell."""
    pattern, window = row.get("data"), row.get("window")
    if pattern is None or "data" in group or row["kind"] in EXTREMES:
        return pattern != "infinite" or "data" in group
    is_long = window and window.spans != "part" and row.get("plane") in ("tall", "large", "vast")
    return pattern not in (data.BLIND_IN_LONG_SUMS if is_long else data.NOT_FINITE)

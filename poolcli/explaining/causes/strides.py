"""Causes in addressing: x or dy is read, a result is written, or an index is counted, with other strides."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.explaining.causes.cause import Change, Check, Priority, Stage, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing import addresses, sampling
from poolcli.explaining.tracing.addresses import Addressing, Samples, Skew
from poolcli.explaining.tracing.excerpt import Excerpt, unravelled
from poolcli.explaining.wording import axis_nouns, own_number
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.windows import Windows, windows_of

_MAX_INPUT, _MAX_RESULT = 2**26, 2**23  # elements that are held at once
_MARGIN_BITS = 5


@dataclass(frozen=True)
class Misreading:
    """A dense tensor that is read with `addressing`; or one that `is_stored` with it, and is read as if dense."""

    addressing: Addressing
    is_stored: bool = False

    def sources(self, *terms: Array) -> Array:
        """The element that is read in place of each dense address, a sum of these terms; -1 where there is none."""
        return self.addressing.elements(reduce(np.add, terms)) if self.is_stored else self.addressing.addresses(*terms)

    def summary(self, plan: Plan, tensor: str) -> str:
        if self.is_stored:
            return f"{tensor} is read as if dense, but {spell_strides(plan, self.addressing, 'it', 'stored')}"
        return spell_strides(plan, self.addressing, tensor, "read")


def spell_strides(plan: Plan, addressing: Addressing, tensor: str, verb: str, usual: Iterable[int] = ()) -> str:
    """As in "rows of x are read 6 apart, not 8 (6 is the height)". The `usual` strides are by default dense."""
    usual, nouns = tuple(usual) or addresses.dense_strides(addressing.shape), axis_nouns(plan)
    clauses: list[str] = []
    for axis in reversed(range(len(usual))):
        if addressing.shape[axis] > 1 and (stride := addressing.strides[axis]) != usual[axis]:
            subject = f"{nouns[axis]}s" if clauses else f"{nouns[axis]}s of {tensor} are {verb}"
            remark = "" if clauses else own_number(plan, stride, usual[axis])
            clauses.append(f"{subject} {stride} apart, not {usual[axis]}{remark}")
    if addressing.offset:
        subject = "all" if clauses else f"{tensor} is {verb}"
        clauses.append(f"{subject} from the offset {addressing.offset}{own_number(plan, addressing.offset)}")
    return "; ".join(clauses)


def _misreadings(samples: Samples, plan: Plan, bits: float) -> Iterator[tuple[Misreading, bool]]:
    """Those that give enough wrong values, the best first; and whether they do without memory that holds no element."""
    solved = [Misreading(each) for each in addresses.solved_addressings(samples, sampling.pooled_axes(plan))]
    ranked = []
    for misreading in (*solved, *(Misreading(each, is_stored=True) for each in addresses.storages(samples.shape))):
        inside, with_zeros, tried = samples.hits(misreading.sources)
        # A few values could be any others of the tensor, shuffled, however many digits they have.
        worth = bits if with_zeros == tried else min(bits, math.log2(len(samples.buffer)))
        cost = min(misreading.addressing.bits, 9) if misreading.is_stored else misreading.addressing.bits
        if with_zeros * worth >= cost + _MARGIN_BITS:
            cost -= 0 if misreading.addressing.changed_axes else 2  # for one sample or block, an offset says it best
            ranked.append((cost - with_zeros * worth, misreading, inside * worth >= cost + _MARGIN_BITS))
    return (entry[1:] for entry in sorted(ranked, key=lambda entry: entry[0])[:4])


@cause(
    "input-strides",
    "transposed-dy",
    meaning="reads `x` or `dy` with other strides or from another offset, or as dense where it is not",
    stage=Stage.TRACED,
)
def input_strides(evidence: Evidence) -> Iterator[Change]:
    name, plan = evidence.first_failing, evidence.plan
    excerpt = evidence.excerpt(name)
    if excerpt is None or evidence.judge.x.array.size > _MAX_INPUT:
        return
    if name == "y" and (samples := sampling.of_input(evidence, excerpt)):
        for misreading, is_enough in _misreadings(samples, plan, excerpt.bits):
            summary = misreading.summary(plan, "x")
            check = Check(tuple(evidence.failures), partial(_misread_input, misreading, False), may_hold_partly=True)
            priority = Priority.DECISIVE if misreading.is_stored else Priority.NORMAL
            yield Change("input-strides", summary, check=check, priority=priority)
            if is_enough:
                check = Check(("y",), partial(_misread_input, misreading, True))
                yield Change("input-strides", summary, check=check, priority=Priority.FALLBACK)
        for skew in addresses.solved_skews(samples, sampling.pooled_axes(plan), excerpt.bits):
            dense, noun = addresses.dense_strides(plan.input_shape)[skew.axis], axis_nouns(plan)[skew.axis]
            where = "to find a window's first cell" if skew.moves_origins else "within a window"
            stride = f"{dense + skew.extra} apart, not {dense}{own_number(plan, dense + skew.extra, dense)}"
            check = Check(("y",), partial(_skewed_input, skew), may_hold_partly=True)
            summary = f"{where}, {noun}s of x are taken {stride}"
            yield Change("input-strides", summary, check=check, priority=Priority.FALLBACK)
    if name == "dx" and evidence.judge.gradient.dy and (samples := sampling.of_dy(excerpt)):
        transposes = [each.strides for each in addresses.permutations(samples.shape)]
        for misreading, _ in _misreadings(samples, plan, excerpt.bits):
            is_transposed = misreading.addressing.strides in transposes and not misreading.addressing.offset
            label, reread = "transposed-dy" if is_transposed else "input-strides", partial(_misread_dy, misreading)
            yield Change(label, misreading.summary(plan, "dy"), reread=reread, family="dy")


def _misread_input(misreading: Misreading, waives: bool, evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
    """Memory that holds no cell is taken as zeros; or, if it `waives`, as anything."""
    judge = evidence.quick_judge
    if plan.input_shape != misreading.addressing.shape:
        yield np.ones(judge.results[name].shape, bool)
        return
    flat, marks, done = judge.x.whole().reshape(-1), evidence.marks(name).reshape(-1), 0
    for piece in judge.pieces(plan, name):
        sources = misreading.sources(*_address_terms(plan, piece))
        x = np.where(sources < 0, np.zeros((), flat.dtype), flat[sources])
        misfits = judge.compare(plan, name, piece, _pooling_instead(x, name)).wrong(plan.element).reshape(-1)
        if waives:
            strays = windows_of(plan, piece).gather(sources < 0, False).any(axis=1).reshape(-1)
            misfits = misfits & ~(strays & marks[done : done + len(misfits)])
        done += len(misfits)
        yield misfits


def _skewed_input(skew: Skew, evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
    judge = evidence.quick_judge
    flat = dtypes.numbers(judge.x.whole()).reshape(-1)

    def pool(plan: Plan, piece: Piece, x: Array) -> Pooled:
        def reread(windows: Windows, cells: Array) -> Array:
            right = windows.gather(reduce(np.add, _address_terms(plan, piece)), 0)
            places = unravelled(right, plan.input_shape)[skew.axis]
            steps = places[:, :1] if skew.moves_origins else places - places[:, :1]
            read = flat.take(right + skew.extra * steps, mode="clip").astype(cells.dtype)
            return np.where(windows.exists, read if plan.selects else read - plan.zero_points[0], cells)

        return pooling(plan, piece, x, overrides=Overrides(cells=reread))

    for piece in judge.pieces(plan, name):
        yield judge.compare(plan, name, piece, FaultModel((name,), pool)).wrong(plan.element)


def _pooling_instead(x: Array, name: str) -> FaultModel:
    return FaultModel((name,), lambda plan, piece, _: pooling(plan, piece, x))


def _address_terms(plan: Plan, piece: Piece) -> list[Array]:
    """What each axis adds to the dense address of a piece's cells."""
    strides = addresses.dense_strides(pieces.block_shape(plan, pieces.all_cells(plan)))
    return [at * stride for at, stride in zip(np.ix_(*piece.cells, range(plan.channels)), strides, strict=True)]


def _misread_dy(misreading: Misreading, judge: Judge, _: Plan) -> Judge | None:
    dy = judge.gradient.dy
    if dy is None or dy.shape != misreading.addressing.shape:
        return None
    flat = dy.whole().reshape(-1)
    sources = misreading.sources(np.arange(flat.size))
    misread = np.where(sources < 0, np.zeros((), flat.dtype), flat[sources]).reshape(dy.shape)
    return replace(judge, gradient=replace(judge.gradient, dy=replace(dy, array=misread)))


@cause(
    "output-strides",
    meaning="has the right values, but writes them with other strides or from another offset; they are printed",
    stage=Stage.TRACED,
)
def output_strides(evidence: Evidence) -> Iterator[Change]:
    name, plan = evidence.first_failing, evidence.plan
    excerpt, result = evidence.excerpt(name), evidence.judge.results[name]
    if excerpt is None or result.array.size > _MAX_RESULT or (name == "dx" and plan.selects):
        return
    if evidence.constant(name) is not None or not sampling.holds_right_values(evidence, excerpt):
        return
    right = _whole_comparison(evidence, plan, name)
    for is_written, buffer, values in ((True, right.actual, right.expected), (False, right.expected, right.actual)):
        samples, ranked = sampling.of_result(evidence, excerpt, buffer, values), []
        for addressing in addresses.solved_addressings(samples, sampling.pooled_axes(plan)):
            hits, _, tried = samples.hits(addressing.addresses)
            worth = min(excerpt.bits, math.log2(len(buffer)) * (2 if hits == tried else 1))
            if hits * worth >= addressing.bits + _MARGIN_BITS and 8 * hits >= tried:
                ranked.append((addressing.bits - hits * worth, addressing))
        for _, addressing in sorted(ranked, key=lambda entry: entry[0]):
            summary = spell_strides(plan, addressing, name, "written")
            if not is_written:
                summary = f"{name} is written as if dense, but {spell_strides(plan, addressing, 'it', 'read')}"
            results = ("dx",) if name == "dx" else tuple(evidence.failures.keys() - {"dx"})
            check = Check(results, partial(_misplaced, addressing, is_written))
            yield Change("output-strides", summary, check=check, priority=Priority.FALLBACK)


def _whole_comparison(evidence: Evidence, plan: Plan, name: str) -> Comparison:
    judge = evidence.quick_judge
    parts = [judge.compare(plan, name, piece) for piece in judge.pieces(plan, name)]
    arrays = ([getattr(part, what).reshape(-1) for part in parts] for what in ("actual", "expected", "bound"))
    return Comparison(*map(np.concatenate, arrays))


def _misplaced(addressing: Addressing, is_written: bool, evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
    """A wrong element that no right one lands on may hold anything."""
    if evidence.judge.results[name].shape != addressing.shape:
        yield np.ones(evidence.judge.results[name].shape, bool)
        return
    right = _whole_comparison(evidence, plan, name)
    elements = np.arange(len(right.actual))
    sources = addressing.addresses(elements)
    if is_written:
        targets, sources = sources, np.full_like(sources, -1)
        np.maximum.at(sources, targets[targets >= 0], elements[targets >= 0])  # the last write stays
    misfits = Comparison(right.actual, right.expected[sources], right.bound[sources]).wrong(plan.element)
    yield np.where(sources < 0, ~evidence.marks(name).reshape(-1) & (right.actual != 0), misfits)


@cause(
    "index-strides",
    meaning="finds the right winners, but counts their indices with other strides or from another offset",
    stage=Stage.TRACED,
)
def index_strides(evidence: Evidence) -> Iterator[Change]:
    plan, excerpt = evidence.plan, evidence.excerpt("indices")
    if excerpt is None or "y" in evidence.failures or len(np.unique(excerpt.actual)) < 2:
        return
    last = Excerpt.of(evidence.judge, plan, "indices", math.prod(plan.output_shape) - 1)
    excerpts = [excerpt] if last is None or last.piece == excerpt.piece else [excerpt, last]
    theirs, right = (
        np.concatenate([getattr(e, what)[e.winners >= 0] for e in excerpts]) for what in ("actual", "expected")
    )
    by_cell, by_tap = (
        np.concatenate([terms(each)[each.winners >= 0] for each in excerpts])
        for terms in (sampling.winner_terms, _tap_terms)
    )
    zeros = np.zeros(by_cell.shape[1], int)
    usual = addresses.solved_coefficients(by_cell, right, zeros, spare=0)
    usual = zeros if usual is None else usual  # indices within a window are no sum of a cell's coordinates
    if (found := addresses.solved_coefficients(by_cell, theirs, usual)) is not None:
        addressing = Addressing(plan.input_shape, tuple(found[1:].tolist()), int(found[0] - usual[0]))
        summary = f"in the indices, {spell_strides(plan, addressing, 'x', 'counted', usual[1:].tolist())}"
        if plan.rules.index != "column" and _counts_by_columns(plan, found[1:]):
            summary += ": they count by columns within a plane"
        check = Check(("indices",), partial(_miscounted, sampling.winner_terms, found))
        yield Change("index-strides", summary, check=check, priority=Priority.DECISIVE)
    if (found := addresses.solved_coefficients(by_tap, theirs, zeros)) is not None:
        steps = " and ".join(f"{noun}s {n} apart" for noun, n in zip(axis_nouns(plan), found[1:], strict=True) if n)
        summary = f"indices count a window's taps from {found[0]}, padding included: {steps}"
        check = Check(("indices",), partial(_miscounted, _tap_terms, found))
        yield Change("index-strides", summary, check=check, priority=Priority.DECISIVE)


def _counts_by_columns(plan: Plan, strides: Array) -> bool:
    by_columns = addresses.dense_strides([axis.size for axis in plan.axes[::-1]])[::-1]
    return len(plan.axes) > 1 and tuple(strides[sampling.pooled_axes(plan)]) == by_columns


def _tap_terms(excerpt: Excerpt) -> Array:
    return sampling.with_ones(excerpt.winner_taps)


def _miscounted(
    terms: Callable[[Excerpt], Array], coefficients: Array, evidence: Evidence, plan: Plan, name: str
) -> Iterator[Array]:
    for excerpt in Excerpt.all(evidence.judge, plan, name):
        yield excerpt.in_c_order(
            (excerpt.winners >= 0) & (terms(excerpt) @ coefficients != dtypes.numbers(excerpt.actual))
        )

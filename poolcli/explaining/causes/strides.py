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
from poolcli.explaining.bits import NUMBER, SOLVED
from poolcli.explaining.causes.cause import OPEN, Change, Check, Claim, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing import addresses, sampling
from poolcli.explaining.tracing.addresses import Addressing, Samples, Skew
from poolcli.explaining.tracing.excerpt import Excerpt, unravelled
from poolcli.explaining.wording import axis_nouns, own_number
from poolcli.judging.blocks import FaultModel
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.windows import Windows, windows_of

_MAX_INPUT, _MAX_RESULT = 2**26, 2**23  # elements that are held at once
_TRIED = 4  # of the addressings that are solved for


@dataclass(frozen=True)
class Misreading:
    """A dense tensor that is read with `addressing`; or one that `is_stored` with it, and is read as if dense."""

    addressing: Addressing
    is_stored: bool = False

    def sources(self, *terms: Array) -> Array:
        """The element that is read in place of each dense address, a sum of these terms; -1 where there is none."""
        return self.addressing.elements(reduce(np.add, terms)) if self.is_stored else self.addressing.addresses(*terms)

    @property
    def bits(self) -> float:
        """Tensors are stored in few ways."""
        return min(self.addressing.bits, NUMBER) if self.is_stored else self.addressing.bits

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


def _likeliest(samples: Samples, misreadings: Iterable[Misreading]) -> list[Misreading]:
    """Those that give most wrong values, since the judge takes far longer over each."""
    hits = {each: samples.hits(each.sources) for each in misreadings}
    return sorted((each for each in hits if hits[each]), key=lambda each: (-hits[each], each.bits))[:_TRIED]


def _misreadings(samples: Samples, plan: Plan) -> list[Misreading]:
    stored = (Misreading(each, is_stored=True) for each in addresses.storages(samples.shape))
    solved = map(Misreading, addresses.solved_addressings(samples, sampling.pooled_axes(plan)))
    return _likeliest(samples, (*stored, *solved))


@cause(
    "input-strides",
    "transposed-dy",
    meaning="reads `x` or `dy` with other strides or from another offset, or as dense where it is not",
    bits=SOLVED,
)
def input_strides(evidence: Evidence) -> Iterator[Change]:
    name, plan = evidence.first_failing, evidence.plan
    excerpt = evidence.excerpt(name)
    if excerpt is None or evidence.judge.x.array.size > _MAX_INPUT:
        return
    change = partial(Change, claim=Claim.FITS)
    if name == "y" and (samples := sampling.of_input(evidence, excerpt)):
        for each in _misreadings(samples, plan):
            within = not each.addressing.offset and {*each.addressing.changed_axes} <= {*sampling.pooled_axes(plan)}
            gap = f"would be read from outside {'their plane' if within else 'x'}"
            check = Check(tuple(evidence.failures), partial(_misread_input, each, within), gap)
            yield change("input-strides", each.summary(plan, "x"), check=check, bits=each.bits)
        for skew in addresses.solved_skews(samples, sampling.pooled_axes(plan)):
            dense, noun = addresses.dense_strides(plan.input_shape)[skew.axis], axis_nouns(plan)[skew.axis]
            where = "to find a window's first cell" if skew.moves_origins else "within a window"
            stride = f"{dense + skew.extra} apart, not {dense}{own_number(plan, dense + skew.extra, dense)}"
            check = Check(("y",), partial(_skewed_input, skew), "would be read from outside x")
            yield change("input-strides", f"{where}, {noun}s of x are taken {stride}", check=check, bits=2 * NUMBER)
    if name == "dx" and evidence.judge.gradient.dy and (samples := sampling.of_dy(excerpt)):
        transposes = [each.strides for each in addresses.permutations(samples.shape)]
        for each in _misreadings(samples, plan):
            is_transposed = each.addressing.strides in transposes and not each.addressing.offset
            label, reread = "transposed-dy" if is_transposed else "input-strides", partial(_misread_dy, each)
            yield change(label, each.summary(plan, "dy"), reread=reread, bits=each.bits)


def _misread_input(
    misreading: Misreading, is_within_planes: bool, evidence: Evidence, plan: Plan, name: str
) -> Iterator[Array]:
    """Nothing is known of memory outside x. Nor need it be the next plane that lies beyond a plane, as x is stored."""
    judge = evidence.quick_judge
    if plan.input_shape != misreading.addressing.shape:
        yield np.ones(judge.results[name].shape, bool)
        return
    flat, wrong, done = judge.x.whole().reshape(-1), evidence.marks(name).reshape(-1), 0
    for piece in judge.pieces(plan, name):
        terms = _address_terms(plan, piece)
        sources = misreading.sources(*terms)
        x = np.where(sources < 0, np.zeros((), flat.dtype), flat[sources])
        marks = judge.compare(plan, name, piece, _pooling_instead(x, name)).wrong(plan.element).reshape(-1)
        if name != "dx":
            gather, size = windows_of(plan, piece).gather, flat.size // plan.planes
            outside = gather(sources < 0, False).any(axis=1).reshape(-1)
            elsewhere = gather((sources // size != terms[0] // size) & is_within_planes, False).any(axis=1).reshape(-1)
            # The gaps of a stored tensor often hold zeros, and then the judge has tested them.
            is_open = (outside & (marks | (not misreading.is_stored))) | (elsewhere & marks)
            marks = np.where(is_open & wrong[done : done + len(marks)], OPEN, marks)
        done += len(marks)
        yield marks


def _skewed_input(skew: Skew, evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
    judge = evidence.quick_judge
    flat = dtypes.numbers(judge.x.whole()).reshape(-1)
    for piece in judge.pieces(plan, name):
        windows = windows_of(plan, piece)
        right = windows.gather(reduce(np.add, _address_terms(plan, piece)), 0)
        places = unravelled(right, plan.input_shape)[skew.axis]
        sources = right + skew.extra * (places[:, :1] if skew.moves_origins else places - places[:, :1])
        overrides = Overrides(cells=partial(_cells_instead, plan, flat.take(sources, mode="clip")))
        found = judge.compare(plan, name, piece, FaultModel((name,), partial(pooling, overrides=overrides)))
        outside = (((sources < 0) | (sources >= flat.size)) & windows.exists).any(axis=1).reshape(found.actual.shape)
        yield np.where(outside, OPEN, found.wrong(plan.element))


def _cells_instead(plan: Plan, read: Array, windows: Windows, cells: Array) -> Array:
    return np.where(windows.exists, read.astype(cells.dtype) - (0 if plan.selects else plan.zero_points[0]), cells)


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
    bits=SOLVED,
)
def output_strides(evidence: Evidence) -> Iterator[Change]:
    name, plan = evidence.first_failing, evidence.plan
    excerpt, result = evidence.excerpt(name), evidence.judge.results[name]
    if excerpt is None or result.array.size > _MAX_RESULT or (name == "dx" and plan.selects):
        return
    if evidence.constant(name) is not None or not sampling.holds_right_values(evidence, excerpt):
        return
    right = evidence.compared(name)
    for is_written, buffer, values in ((True, right.actual, right.expected), (False, right.expected, right.actual)):
        samples = sampling.of_result(evidence, excerpt, buffer, values)
        solved = addresses.solved_addressings(samples, sampling.pooled_axes(plan))
        for addressing in (each.addressing for each in _likeliest(samples, map(Misreading, solved))):
            summary = spell_strides(plan, addressing, name, "written")
            if not is_written:
                summary = f"{name} is written as if dense, but {spell_strides(plan, addressing, 'it', 'read')}"
            results = ("dx",) if name == "dx" else tuple(evidence.failures.keys() - {"dx"})
            check = Check(results, partial(_misplaced, addressing, is_written), "no right value would reach")
            yield Change("output-strides", summary, check=check, bits=addressing.bits + NUMBER, claim=Claim.FITS)


def _misplaced(addressing: Addressing, is_written: bool, evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
    if evidence.judge.results[name].shape != addressing.shape:
        yield np.ones(evidence.judge.results[name].shape, bool)
        return
    right = evidence.compared(name)
    elements = np.arange(len(right.actual))
    sources = addressing.addresses(elements)
    if is_written:
        targets, sources = sources, np.full_like(sources, -1)
        np.maximum.at(sources, targets[targets >= 0], elements[targets >= 0])  # the last write stays
    misfits = Comparison(right.actual, right.expected[sources], right.bound[sources]).wrong(plan.element)
    yield np.where(sources < 0, np.where(evidence.marks(name).reshape(-1), OPEN, right.actual != 0), misfits)


@cause(
    "index-strides",
    meaning="finds the right winners, but counts their indices with other strides or from another offset",
    bits=SOLVED,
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
        yield Change("index-strides", summary, check=check, bits=NUMBER * int((found != usual).sum()), claim=Claim.FITS)
    if (found := addresses.solved_coefficients(by_tap, theirs, zeros)) is not None:
        steps = " and ".join(f"{noun}s {n} apart" for noun, n in zip(axis_nouns(plan), found[1:], strict=True) if n)
        summary = f"indices count a window's taps from {found[0]}, padding included: {steps}"
        check = Check(("indices",), partial(_miscounted, _tap_terms, found))
        yield Change("index-strides", summary, check=check, bits=NUMBER * int((found != 0).sum()), claim=Claim.FITS)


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

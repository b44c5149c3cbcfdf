"""An ensemble's decision as a sum of integers, with its library's rounding accounted for.

`Margin` has a score for each leaf, and `Terms` for each cell of a variable or of a pair.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gmpy2 import mpq

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.model import LEAF, Model, SoftVote, Split, Sum
from fairverify._ir.walk import leaves_reached

_UNIT_ROUNDOFF = {"float32": mpq(1, 2**24), "float64": mpq(1, 2**53)}
_SAFE_TOTAL = {"float32": 1e38, "float64": 1e299}
# A score times a frequency of the spectrum must fit in 63 bits.
_SCORE_BITS = 40


@dataclass(frozen=True, eq=False)
class Margin:
    """Add one leaf's score per tree. The outcome is favourable if the total is at least `accept`,
    and unfavourable if it is at most `reject`. In between only `Model.favours` can tell, and
    under a `Sum` with slack nothing can.
    """

    scores: tuple[Ints, ...]
    accept: int
    reject: int


def integer_margin(model: Model, bits: int = 48) -> Margin:
    """Scale the leaves so that every total, `accept` and `reject` stay below `2**bits` in size."""
    roots = np.cumsum([0, *(len(tree.split) for tree in model.trees[:-1])])
    is_leaf = np.concatenate([tree.split for tree in model.trees]) == LEAF
    values = np.where(is_leaf[:, None], np.concatenate([tree.value for tree in model.trees]), 0.0)
    heights = np.maximum.reduceat(np.abs(values).max(axis=1), roots).tolist()
    _refuse_overflow(model, sum(heights))
    peaks = [*map(mpq, heights)]
    exponent = bits - 3 - math.frexp(float(sum(peaks)))[1]
    scaled = np.ldexp(values, exponent)
    rounded = np.rint(scaled).astype(np.int64)
    # Half a unit for every tree and column whose leaves are not whole after scaling.
    lost = mpq(int(np.logical_or.reduceat(scaled != rounded, roots).sum()), 2)
    scale = mpq(2) ** exponent

    if isinstance(model.scoring, SoftVote):
        scores = rounded[:, 1] - rounded[:, 0]
        # Two sums are rounded, and then each is divided or one is taken from the other.
        lead, precision = model.scoring.lead, model.scoring.precision
        drift = _summation_error(Sum(0.0, 0.0, precision), values, peaks)
        doubt = 2 * (drift + (sum(peaks) + drift) * _UNIT_ROUNDOFF[precision] * 2) * scale + lost
        accept = math.floor(mpq(lead or 0) * scale + doubt) + 1
        # A lead is above 0, so under either rule the second class needs the larger total.
        reject = math.floor(-2 * drift * scale - lost)
    else:
        scores = rounded[:, 0]
        cutoff = min(max(model.scoring.cutoff, -1e300), 1e300)
        drift = _summation_error(model.scoring, values, peaks, cutoff) + mpq(model.scoring.slack)
        doubt = drift * scale + lost
        target = (mpq(cutoff) - mpq(model.scoring.base)) * scale
        accept, reject = math.ceil(target + doubt), math.ceil(target - doubt) - 1

    # A cut-off that no total reaches may move nearer without changing any decision.
    reach = 2 ** (bits - 1)
    accept, reject = (int(min(max(limit, -reach), reach)) for limit in (accept, reject))
    if model.favourable:
        return Margin(tuple(np.split(scores, roots[1:])), accept, reject)
    return Margin(tuple(np.split(-scores, roots[1:])), -reject, -accept)


def _refuse_overflow(model: Model, leaves: float) -> None:
    """Rounding errors have no bound once the library's sum can reach infinity."""
    base = model.scoring.base if isinstance(model.scoring, Sum) else 0.0
    if not abs(base) + leaves < _SAFE_TOTAL[model.scoring.precision]:
        raise InputError(
            "The model's leaves are so large that their sum can overflow, so no bound can be "
            "certified. Use --population observed, or train the model again."
        )


def _summation_error(
    scoring: Sum, values: Floats, peaks: list[mpq], cutoff: float | None = None
) -> mpq:
    """How far the library's running sum can be from the real one.

    With a cut-off, it is only how far from that a real sum must end to stay on its side.
    """
    roundoff = _UNIT_ROUNDOFF[scoring.precision]
    so_far, to_come = abs(mpq(scoring.base)), sum(peaks)
    if _adds_exactly(np.append(values, scoring.base), so_far + to_come, roundoff):
        return mpq(0)
    error = mpq(0)
    for peak in peaks:
        so_far, to_come = so_far + peak, to_come - peak
        # A sum that ends at the cut-off was never further from it than the leaves still to come.
        largest = so_far if cutoff is None else min(so_far, abs(mpq(cutoff)) + to_come)
        # Rounded up to a float, so that the fraction does not grow with every tree.
        error += mpq(math.nextafter(float((largest + error) * roundoff), math.inf))
    # One that ends d away adds under 2 n d roundoffs to this, as n roundoffs are far below 1/2.
    return error if cutoff is None else error / (1 - 2 * len(peaks) * roundoff)


def _adds_exactly(values: Floats, largest: mpq, roundoff: mpq) -> bool:
    """Whether all terms lie on a grid so coarse that no partial sum needs rounding."""
    exponent = -math.frexp(float(largest * roundoff))[1]
    return bool((np.ldexp(values, exponent) % 1 == 0).all())


@dataclass(frozen=True, eq=False)
class Terms:
    """A total of at least `accept` is favourable, and one of at most `reject` is not."""

    # For each tested variable, the score of each cell.
    singles: dict[int, Ints]
    # For each variable of a pair, the class of each cell. No pair tells a class's cells apart.
    classes: dict[int, Ints]
    # By the classes of both variables.
    pairs: dict[tuple[int, ...], Ints]
    accept: int
    reject: int

    def is_near_tie(self, cells: CellColumns) -> Bools:
        """Tells which rows have a total between the limits. There must be no pairs."""
        assert not self.pairs
        scores = (table.take(cells[variable]) for variable, table in self.singles.items())
        totals = sum(scores, np.zeros(len(cells[0]), np.int64))
        return (self.reject < totals) & (totals < self.accept)


def terms_of(model: Model) -> Terms | None:
    """Adds up the trees that read the same variables. None if some tree reads over two."""
    reads, paired_tests = [], set[Split]()
    for tree in model.trees:
        tests = [model.splits[test] for test in np.unique(tree.split[tree.split != LEAF]).tolist()]
        reads.append(tuple(sorted({test.variable for test in tests})))
        if len(reads[-1]) > 2:
            return None
        paired_tests.update(tests if len(reads[-1]) == 2 else ())
    paired = replace(model, splits=tuple(paired_tests))
    classes = {variable: paired.cell_classes(variable) for variable in paired.tested}
    examples = {v: np.unique(numbers, return_index=True)[1] for v, numbers in classes.items()}

    margin = integer_margin(model, _SCORE_BITS)
    sizes = [each.size for each in model.variables]
    tables: dict[tuple[int, ...], Any] = {(v,): np.zeros(sizes[v], np.int64) for v in model.tested}
    for read, tree, scores in zip(reads, model.trees, margin.scores, strict=True):
        axes = [examples[each] if len(read) == 2 else np.arange(sizes[each]) for each in read]
        grids = np.meshgrid(*axes, indexing="ij") or [np.zeros((), np.intp)]
        columns = [grids[0].ravel()] * len(sizes)
        for variable, grid in zip(read, grids, strict=False):
            columns[variable] = grid.ravel()
        table = scores[leaves_reached(model, tree, columns)].reshape(grids[0].shape)
        tables[read] = tables.get(read, 0) + table
    constant = int(tables.get((), 0))
    singles = {variable: tables[variable,] for variable in model.tested}
    pairs = {read: table for read, table in tables.items() if read[1:]}
    return Terms(singles, classes, pairs, margin.accept - constant, margin.reject - constant)

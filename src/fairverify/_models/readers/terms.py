"""An additive model as an ensemble: one balanced tree for each term, and one leaf for each bin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.cells import cell_flags, cell_set
from fairverify._ir.model import LEAF, Split, Sum, Tree
from fairverify._ir.variables import Numeric
from fairverify._models.readers.cuts import raw_cuts
from fairverify._models.readers.draft import Column, Draft, is_numeric, traced_column
from fairverify._models.readers.features import Feature
from fairverify._models.readers.reading import Reading, Term
from fairverify._models.readers.trees import check_size

# A set of cells takes a bit for each, so a test for every bin would cost the square of their
# number. Past this many, a tree tests the binary digits of the bin's rank instead.
_MOST_TESTED_APART = 512


def additive_reading(
    draft: Draft, name: str, columns: Mapping[str, Column], terms: Sequence[Term], scoring: Sum
) -> Reading:
    """The reading of a model whose terms are functions of these columns."""
    if not terms:
        raise Unreadable("The model has no term that depends on an input.")
    check_size(len(terms), sum(2 * term.scores.size for term in terms))
    builder = _TreeBuilder(columns)
    trees, placed = zip(*map(builder.tree_of, terms), strict=True)
    features = draft.matrix.features
    reading = draft.finished(name, features, columns.values(), builder.splits, trees, scoring)
    return replace(reading, terms=placed)


def is_binned(feature: Feature) -> bool:
    return any(step.outputs for step in feature.steps)


def binned_column(
    scored: Sequence[Feature], others: Sequence[Feature] = (), *, takes_infinite: bool = False
) -> Column:
    """A column in cells across which the `scored` features are constant. All must be binned."""
    features = [*scored, *others]
    if not is_numeric(scored or others):
        return traced_column(features, None, takes_infinite)
    binnings = {_binning(feature) for feature in scored}
    outputs = [np.unique(binning.steps[-1].outputs) for binning in binnings]
    cuts = {cut for found in raw_cuts([*binnings], outputs) for cut in found.tolist()}
    return traced_column(features, cuts, takes_infinite)


def pointwise_column(features: Sequence[Feature], values: Floats) -> Column:
    """A column with a cell for each of its sorted values."""
    column = traced_column(features, values.tolist(), takes_infinite=False)
    assert isinstance(column.variable, Numeric)
    # No value lies above the last cut, so that cell repeats the one below.
    held = np.r_[values, values[-1:] if len(values) else 0, np.nan]
    return Column(replace(column.variable, pointwise=True), held)


def _binning(feature: Feature) -> Feature:
    """The steps up to the first that has only a few outputs."""
    count = next(count for count, step in enumerate(feature.steps, 1) if step.outputs)
    return Feature(feature.column, feature.steps[:count])


class _TreeBuilder:
    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._variables = {name: (at, c.variable) for at, (name, c) in enumerate(columns.items())}
        self.splits: dict[Split, int] = {}

    def tree_of(self, term: Term) -> tuple[Tree, Term]:
        names, scores = list(term.cells), term.scores
        used, ranks = zip(*(self._ranked(name, term.cells[name]) for name in names), strict=True)
        corners, axes, halves = _halvings([len(bins) for bins in used])
        is_inner = halves > 0
        split = np.full(len(halves), LEAF, np.int32)
        for axis, name in enumerate(names):
            nodes = np.flatnonzero(is_inner & (axes == axis))
            split[nodes] = self._tests(name, ranks[axis], corners[nodes, axis], halves[nodes])
        left = np.where(is_inner, 2 * is_inner.cumsum() - 1, LEAF).astype(np.int32)
        indices = tuple(bins[corner] for bins, corner in zip(used, corners.T, strict=True))
        flat = np.ravel_multi_index(indices, scores.shape)
        value = np.where(is_inner, 0.0, scores.take(flat))[:, None]
        tree = Tree(left, left + is_inner, split, value)
        return tree, replace(term, bins=np.where(is_inner, LEAF, flat))

    def _ranked(self, name: str, bins: Ints) -> tuple[Ints, Ints]:
        """The bins of the cells that the model accepts, and each cell's rank among them."""
        variable = self._variables[name][1]
        used = np.flatnonzero(np.bincount(bins[cell_flags(variable.domain, variable.size)]))
        return used, used.searchsorted(bins).clip(max=len(used) - 1)

    def _tests(self, name: str, ranks: Ints, starts: Ints, halves: Ints) -> Ints:
        """The split of each node, which sends left `halves` ranks from `starts` on."""
        by_digit = ranks.max() >= _MOST_TESTED_APART
        keys, key_of_node = np.unique(halves if by_digit else starts + halves, return_inverse=True)
        lefts = (cell_set(ranks & key == 0 if by_digit else ranks < key) for key in keys.tolist())
        tests = (Split(self._variables[name][0], left) for left in lefts)
        numbers = [self.splits.setdefault(test, len(self.splits)) for test in tests]
        return np.array(numbers, np.int32)[key_of_node]


def _halvings(shape: Sequence[int]) -> tuple[Ints, Ints, Ints]:
    """Cut a grid along its longest side, at a power of two, until single points are left.

    For each part, level by level: its lowest corner, that side, and the width of its first half,
    which is 0 for a point.
    """
    low, high = np.zeros((1, len(shape)), np.intp), np.array([shape])
    levels = []
    while len(low):
        axis, width = (high - low).argmax(axis=1), (high - low).max(axis=1)
        half = (1 << np.frexp(width - 1)[1]) // 2
        levels.append((low, axis, half))
        parents = np.flatnonzero(half)
        axis, firsts = axis[parents], 2 * np.arange(len(parents))
        middle = low[parents, axis] + half[parents]
        low = low[parents].repeat(2, axis=0)
        high = high[parents].repeat(2, axis=0)
        high[firsts, axis] = low[firsts + 1, axis] = middle
    corners, axes, halves = map(np.concatenate, zip(*levels, strict=True))
    return corners, axes, halves

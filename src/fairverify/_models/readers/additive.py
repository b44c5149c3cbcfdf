"""Linear classifiers and explainable boosting machines, as ensembles.

Each term is one balanced tree, with one leaf for each bin.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from fairverify._errors import Unreadable, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import LEAF, Split, Sum, Tree
from fairverify._ir.variables import Numeric, cell_flags, cell_set
from fairverify._models.readers.draft import (
    Column,
    Draft,
    is_numeric,
    least_passing,
    raw_cuts,
    traced_column,
)
from fairverify._models.readers.features import (
    ONLY_FINITE,
    Feature,
    Samples,
    Step,
    by_column,
    lookup,
    printed_as,
    stepwise,
)
from fairverify._models.readers.reading import Reading, Term
from fairverify._models.readers.trees import check_size
from fairverify._sources.names import Source
from fairverify._sources.tables.table import Table

# A set of cells takes a bit for each, so a test for every bin would cost the square of their
# number. Past this many, a tree tests the binary digits of the bin's rank instead.
_MOST_TESTED_APART = 512
# Of all columns together, and of one column's cells times its features.
_MOST_VALUES, _MOST_DESIGN_ENTRIES = 2_000_000, 1 << 25
_BITS = np.array([0.0, 1.0])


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


def read_linear(classifier: Any, draft: Draft) -> Reading:
    stored = classifier.coef_
    weights = np.ravel(stored.toarray() if hasattr(stored, "toarray") else stored)
    matrix = draft.matrix = draft.matrix.then(ONLY_FINITE)
    positions: dict[str, list[int]] = {}
    for position in np.flatnonzero(weights).tolist():
        positions.setdefault(matrix.features[position].column, []).append(position)
    scored = {name: matrix.take(held).features for name, held in positions.items()}
    linear = [name for name in scored if is_numeric(scored[name])]
    linear = [name for name in linear if not all(map(is_binned, scored[name]))]
    values = _distinct_numbers(linear, draft.options.source) if linear else {}
    read = by_column([*matrix.features, *matrix.unused])
    columns = {
        name: pointwise_column(read[name], values[name])
        if name in values
        else binned_column(scored.get(name, ()), read[name])
        for name in by_column(matrix.features)
    }
    terms = []
    for name, held in positions.items():
        design, bins = _design(columns[name], scored[name], is_linear=name in values)
        terms.append(Term((design * weights[held]).sum(axis=1), tuple(held), design, {name: bins}))
    dtype = np.result_type(weights, matrix.dtype if matrix.dtype != object else float, np.float32)
    intercept = np.ravel(classifier.intercept_).item()
    least = _least_decision(classifier, draft, dtype) if draft.threshold else math.ulp(0.0)
    # The library adds the intercept last.
    cutoff = least_passing(lambda total: total + intercept >= least)
    scoring = Sum(0.0, cutoff, slack=_slack(terms, weights, intercept, dtype))
    name = f"scikit-learn {type(classifier).__name__}"
    return additive_reading(draft, name, columns, terms, scoring)


def _distinct_numbers(names: Sequence[str], source: Source) -> dict[str, Floats]:
    """Every value that each input takes, sorted."""
    columns = {name: column for name in names if (column := source.find_input(name))}
    if not isinstance(source, Table) or any(map(source.is_continuous, columns.values())):
        raise Unreadable(f"It is linear in {listing(names, 3)}, which can be any number here.")
    found = dict.fromkeys(names, np.empty(0))
    for batch in source.batches([*{*columns.values()}]) if columns else ():
        found |= {name: np.union1d(found[name], batch.numbers(columns[name])) for name in columns}
        if sum(map(len, found.values())) > _MOST_VALUES:
            raise Unreadable(f"Its linear terms take over {_MOST_VALUES:,} values in the table.")
    # An input that is no column is a dummy, and a dummy can be set though no row has it so.
    return {
        name: _BITS if np.isin(values, _BITS).all() else values[np.isfinite(values)]
        for name, values in found.items()
    }


def _design(column: Column, features: Sequence[Feature], *, is_linear: bool) -> tuple[Floats, Ints]:
    """The features' values in each bin of a column, and each cell's bin."""
    variable, samples = column.variable, Samples(column.values)
    if variable.size * len(features) > _MOST_DESIGN_ENTRIES:
        raise Unreadable(f"The model makes too many columns of {variable.name!r}.")
    design = np.column_stack([samples.through(feature) for feature in features]).astype(np.float64)
    # The library refuses such a value, as that of the logarithm of 0, when a row holds it.
    design[~np.isfinite(design) | ~cell_flags(variable.domain, variable.size)[:, None]] = 0
    if is_linear:
        return design, np.arange(len(design))
    numbers: dict[bytes, int] = {}
    bins = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in design])
    return design[np.unique(bins, return_index=True)[1]], bins


def _least_decision(classifier: Any, draft: Draft, dtype: np.dtype[Any]) -> float:
    """The least value of `decision_function` that reaches the threshold."""
    # With one input of weight 1, the classifier's own code turns a decision into a probability.
    link = copy(classifier)
    vars(link).pop("feature_names_in_", None)
    link.coef_ = np.ones((1, 1), dtype)
    link.intercept_ = dtype.type(0)
    link.n_features_in_ = 1
    return draft.cutoff(
        lambda decision: link.predict_proba(decision.clip(-1e30, 1e30).astype(dtype)[:, None])[:, 1]
    )


def _slack(terms: Sequence[Term], weights: Floats, intercept: float, dtype: np.dtype[Any]) -> float:
    """How far the library's sum can be from ours, in whatever order BLAS adds the products."""
    peaks = ((np.abs(t.design) @ np.abs(weights[[*t.positions]])).max() for t in terms)
    largest = float(sum(peaks)) + abs(intercept)
    epsilon = float(np.finfo(dtype).eps)
    # Multiples of 1/256 are multiplied and added without rounding, while the total is small.
    factors = (weights, np.array(intercept), *(term.design for term in terms))
    if all((factor * 256 % 1 == 0).all() for factor in factors) and largest * epsilon < 2**-16:
        return 0.0
    # Either sum is within half an epsilon of the real one for each of its steps.
    return 2 * (np.count_nonzero(weights) + 2) * epsilon * largest


def read_ebm(ebm: Any, draft: Draft) -> Reading:
    # A term of n inputs bins each at its n-th level of detail, or else at its last.
    binned = [
        [feature.then(_bin_number(bins)) for bins in levels]
        for feature, levels in zip(draft.matrix.features, ebm.bins_, strict=True)
    ]
    groups = [[binned[at][: len(inputs)][-1] for at in inputs] for inputs in ebm.term_features_]
    features = dict.fromkeys(feature for group in groups for feature in group)
    draft.matrix = draft.matrix.becomes(features, float)
    unused = by_column(draft.matrix.unused)
    columns = {
        name: binned_column(scored, unused.get(name, ()), takes_infinite=True)
        for name, scored in by_column(features).items()
    }
    terms = []
    for group, scores in zip(groups, ebm.term_scores_, strict=True):
        bins = {f.column: np.nan_to_num(f.apply(columns[f.column].values)) for f in group}
        if len(bins) != scores.ndim:
            raise Unreadable("A term pairs two features of one column, or has several outputs.")
        terms.append(Term(scores, cells={name: bins[name].astype(np.intp) for name in bins}))

    def output(total: Floats) -> Any:
        found = import_module("interpret.utils").inv_link(total, ebm.link_, ebm.link_param_)
        return found.reshape(len(total), -1)[:, -1]

    cutoff = draft.cutoff(output) if draft.threshold else math.ulp(0.0)
    scoring = Sum(np.ravel(ebm.intercept_).item(), cutoff)
    return additive_reading(draft, "explainable boosting machine", columns, terms, scoring)


def _bin_number(bins: Floats | Mapping[str, int]) -> Step:
    """Bin 0 holds missing values, and the last one unseen categories."""
    if not isinstance(bins, Mapping):
        return stepwise(bins, np.arange(1.0, len(bins) + 2), missing=0)
    # interpret keeps every category as text.
    values = [printed_as(text) for text in bins]
    is_text = any(isinstance(value, str) for value in values) or len({*values}) < len(values)
    codes = bins if is_text else dict(zip(values, bins.values(), strict=True))
    return lookup(codes, unseen=max(bins.values(), default=0) + 1, missing=0)

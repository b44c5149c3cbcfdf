"""scikit-learn's binary linear classifiers, with one term for each raw column."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from fairverify._errors import Unreadable, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.cells import cell_flags
from fairverify._ir.model import Sum
from fairverify._models.readers import terms as additive
from fairverify._models.readers.cuts import least_passing
from fairverify._models.readers.draft import Column, Draft, is_numeric
from fairverify._models.readers.features import ONLY_FINITE, Feature, Samples, by_column
from fairverify._models.readers.reading import Reading, Term
from fairverify._sources.source import Source
from fairverify._sources.tables.table import Table

# Of all columns together, and of one column's cells times its features.
_MOST_VALUES, _MOST_DESIGN_ENTRIES = 2_000_000, 1 << 25
_BITS = np.array([0.0, 1.0])


def read_linear(classifier: Any, draft: Draft) -> Reading:
    stored = classifier.coef_
    weights = np.ravel(stored.toarray() if hasattr(stored, "toarray") else stored)
    matrix = draft.matrix = draft.matrix.then(ONLY_FINITE)
    positions: dict[str, list[int]] = {}
    for position in np.flatnonzero(weights).tolist():
        positions.setdefault(matrix.features[position].column, []).append(position)
    scored = {name: matrix.take(held).features for name, held in positions.items()}
    linear = [name for name in scored if is_numeric(scored[name])]
    linear = [name for name in linear if not all(map(additive.is_binned, scored[name]))]
    values = _distinct_numbers(linear, draft.options.source) if linear else {}
    read = by_column([*matrix.features, *matrix.unused])
    columns = {
        name: additive.pointwise_column(read[name], values[name])
        if name in values
        else additive.binned_column(scored.get(name, ()), read[name])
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
    return additive.additive_reading(draft, name, columns, terms, scoring)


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

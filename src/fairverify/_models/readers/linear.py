"""scikit-learn's binary linear classifiers, with one term for each raw column."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.cells import cell_flags
from fairverify._ir.model import Sum
from fairverify._models.readers.cuts import Scores, Threshold, least_passing
from fairverify._models.readers.draft import Column, Draft, is_numeric
from fairverify._models.readers.features import (
    REFUSE_INFINITE,
    REFUSE_MISSING,
    Feature,
    Samples,
    by_column,
)
from fairverify._models.readers.reading import Matrix, ReadOptions, Term
from fairverify._models.readers.terms import (
    AdditiveDraft,
    binned_column,
    is_binned,
    pointwise_column,
)

# Of all columns together, and of one column's cells times its features.
_MOST_VALUES, _MOST_DESIGN_ENTRIES = 2_000_000, 1 << 25


def read_linear(
    classifier: Any, matrix: Matrix, threshold: Threshold | None, *, options: ReadOptions
) -> Draft:
    stored = classifier.coef_
    weights = np.ravel(stored.toarray() if hasattr(stored, "toarray") else stored)
    features = matrix.then(REFUSE_MISSING, REFUSE_INFINITE).features
    positions: dict[str, list[int]] = {}
    for position in np.flatnonzero(weights).tolist():
        positions.setdefault(features[position].column, []).append(position)
    scored = {name: [features[at] for at in held] for name, held in positions.items()}
    linear = [name for name in scored if is_numeric(scored[name])]
    linear = [name for name in linear if not all(map(is_binned, scored[name]))]
    values = options.distinct_numbers(linear, _MOST_VALUES)
    read = by_column([*features, *matrix.unused])
    columns = {
        name: pointwise_column(read[name], values[name])
        if name in values
        else binned_column(scored.get(name, ()), read[name])
        for name in by_column(features)
    }
    terms = [
        _term(columns[name], scored[name], held, weights, is_linear=name in values)
        for name, held in positions.items()
    ]
    dtype = np.result_type(weights, matrix.dtype if matrix.dtype != object else float, np.float32)
    intercept = np.ravel(classifier.intercept_).item()
    least = _least_decision(classifier, threshold, dtype)
    # The library adds the intercept last.
    cutoff = least_passing(lambda total: total + intercept >= least)
    slack = _slack(terms, weights, intercept, dtype)
    scoring, description = (
        Sum(0.0, cutoff, slack=slack),
        f"scikit-learn {type(classifier).__name__}",
    )
    return AdditiveDraft(features, (), scoring, description, columns=columns, terms=terms)


def _term(
    column: Column,
    features: Sequence[Feature],
    positions: list[int],
    weights: Floats,
    *,
    is_linear: bool,
) -> Term:
    variable, samples = column.variable, Samples(column.values)
    if variable.size * len(features) > _MOST_DESIGN_ENTRIES:
        raise Unreadable(f"The model makes too many columns of {variable.name!r}.")
    design = np.column_stack([samples.through(feature) for feature in features]).astype(np.float64)
    # The library refuses such a value, as that of the logarithm of 0, when a row holds it.
    design[~np.isfinite(design) | ~cell_flags(variable.domain, variable.size)[:, None]] = 0
    bins: Ints = np.arange(len(design))
    if not is_linear:
        numbers: dict[bytes, int] = {}
        bins = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in design])
        design = design[np.unique(bins, return_index=True)[1]]
    scores = (design * weights[positions]).sum(axis=1)
    return Term(scores, tuple(positions), design, {variable.name: bins})


def _least_decision(classifier: Any, threshold: Threshold | None, dtype: np.dtype[Any]) -> float:
    """The least value of `decision_function` that gives the second class."""
    if threshold is None:
        return math.ulp(0.0)
    # With one input of weight 1, the classifier's own code turns a decision into a probability.
    link = copy(classifier)
    vars(link).pop("feature_names_in_", None)
    link.coef_, link.intercept_, link.n_features_in_ = np.ones((1, 1), dtype), dtype.type(0), 1

    def probability(decision: Floats) -> Scores:
        shares: Scores = link.predict_proba(decision.clip(-1e30, 1e30).astype(dtype)[:, None])
        return shares[:, 1]

    return threshold.cutoff(probability)


def _slack(terms: Sequence[Term], weights: Floats, intercept: float, dtype: np.dtype[Any]) -> float:
    """How far the library's sum can be from ours, in whatever order BLAS adds the products."""
    peaks = ((np.abs(t.design) @ np.abs(weights[[*t.positions]])).max() for t in terms)
    largest, epsilon = float(sum(peaks)) + abs(intercept), float(np.finfo(dtype).eps)
    # Multiples of 1/256 are multiplied and added without rounding, while the total is small.
    factors = (weights, np.array(intercept), *(term.design for term in terms))
    if all((factor * 256 % 1 == 0).all() for factor in factors) and largest * epsilon < 2**-16:
        return 0.0
    # Either sum is within half an epsilon of the real one for each of its steps.
    return 2 * (np.count_nonzero(weights) + 2) * epsilon * largest

"""optbinning's `BinningProcess`, as a step of a pipeline or inside a `Scorecard`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._models.readers.features import Matrix, Values, as_level, is_nan, lookup, stepwise

_CONSTANT_IN_BINS = ("OptimalBinning", "ContinuousOptimalBinning", "MulticlassOptimalBinning")
_UNSEEN = "\0unseen"


def read_scorecard_bins(card: Any, matrix: Matrix) -> Matrix:
    """What a scorecard hands to its estimator."""
    metrics = {"metric_special": card._metric_special, "metric_missing": card._metric_missing}
    return read_binning_process(card.binning_process_, matrix, **metrics)


def read_binning_process(process: Any, matrix: Matrix, **metrics: Any) -> Matrix:
    """The library transforms one value from each bin, so that all its settings are kept."""
    import pandas as pd

    names = list(process.variable_names)
    kept = process.get_support(indices=True).tolist()
    # It finds a frame's columns by name.
    given = [feature.column for feature in matrix.features]
    matrix = matrix.take([*map(given.index, names)]) if sorted(given) == sorted(names) else matrix
    points = {names[at]: telling_values(process.get_binned_variable(names[at])) for at in kept}
    rows = max(map(len, points.values()), default=0)
    tried = pd.DataFrame({name: np.resize(values, rows) for name, values in points.items()})
    results = np.asarray(process.transform(tried, **metrics))
    if matrix.sparse or not kept or results.dtype.kind not in "if":
        raise Unreadable("The BinningProcess does not turn dense columns into numbers.")
    features = []
    for index, values, column in zip(kept, points.values(), results.T, strict=True):
        *present, missing = column[: len(values)].astype(np.float64).tolist()
        if values.dtype == object:
            codes = dict(zip(values[:-2], present, strict=False))
            step = lookup(codes, unseen=present[-1], missing=missing)
        else:
            step = stepwise(values[1:-1], np.array(present), missing=missing)
        features.append(matrix.features[index].then(step))
    return matrix.becomes(features, results.dtype)


def telling_values(binning: Any) -> Values:
    """The least number of each stretch, or every category and an unseen one. Then a missing one."""
    if (kind := type(binning).__name__) not in _CONSTANT_IN_BINS:
        raise Unreadable(f"optbinning's {kind} is not supported.")
    codes = binning.special_codes
    groups: Sequence[Any] = [*codes.values()] if isinstance(codes, dict) else [codes]
    special = [code for group in groups if group is not None for code in np.ravel(group).tolist()]
    if getattr(binning, "dtype", None) == "categorical":
        known = (as_level(category) for group in binning.splits for category in group)
        texts = (code for code in special if not is_nan(code))
        return np.array([*dict.fromkeys([*known, *texts]), _UNSEEN, math.nan], object)
    numbers = np.array([code for code in special if isinstance(code, int | float)], np.float64)
    edges = np.concatenate([[-math.inf], binning.splits, numbers, np.nextafter(numbers, math.inf)])
    return np.append(np.unique(edges[~np.isnan(edges)]), math.nan)

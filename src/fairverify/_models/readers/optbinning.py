"""optbinning's `BinningProcess`, as a step of a pipeline or inside a `Scorecard`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Floats
from fairverify._models.readers.features import (
    Step,
    Values,
    as_level,
    is_nan,
    lookup,
    stepwise,
)
from fairverify._models.readers.reading import Matrix, ReadOptions

_CONSTANT_IN_BINS = ("OptimalBinning", "ContinuousOptimalBinning", "MulticlassOptimalBinning")
_UNSEEN = "\0unseen"


def stored_inputs(step: Any, options: ReadOptions) -> tuple[tuple[str, ...] | None, int] | None:
    """The names and number of its inputs, if the step is optbinning's."""
    if (names := getattr(getattr(step, "binning_process_", step), "variable_names", None)) is None:
        return None
    # It has names for an array's columns too, which no table need share.
    is_array = options.source.columns and not any(map(options.has_column, names))
    return None if is_array else tuple(map(str, names)), len(names)


def read_scorecard_bins(card: Any, matrix: Matrix) -> Matrix:
    """What a scorecard hands to its estimator."""
    metrics = {"metric_special": card._metric_special, "metric_missing": card._metric_missing}
    return read_binning_process(card.binning_process_, matrix, **metrics)


def read_binning_process(process: Any, matrix: Matrix, **metrics: Any) -> Matrix:
    """The library transforms one value from each bin, so that all its settings are kept."""
    import pandas as pd

    names, kept = list(process.variable_names), process.get_support(indices=True).tolist()
    # It finds a frame's columns by name.
    given = [feature.column for feature in matrix.features]
    matrix = matrix.take(map(given.index, names)) if sorted(given) == sorted(names) else matrix
    binnings = [process.get_binned_variable(names[index]) for index in kept]
    points = [telling_values(binning) for binning in binnings]
    rows = max(map(len, points), default=0)
    tried = {
        names[index]: np.resize(values, rows) for index, values in zip(kept, points, strict=True)
    }
    results = np.asarray(process.transform(pd.DataFrame(tried), **metrics))
    if matrix.sparse or not kept or results.dtype.kind not in "if":
        raise Unreadable("The BinningProcess does not turn dense columns into numbers.")
    features = [
        matrix.features[index].then(_step(values, result[: len(values)].astype(np.float64)))
        for index, values, result in zip(kept, points, results.T, strict=True)
    ]
    return matrix.becomes(features, results.dtype, sparse=False)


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


def _step(values: Values, results: Floats) -> Step:
    if values.dtype != object:
        return stepwise(values[1:-1], results[:-1], missing=results[-1])
    *known, unseen, missing = results.tolist()
    return lookup(dict(zip(values[:-2], known, strict=True)), unseen=unseen, missing=missing)

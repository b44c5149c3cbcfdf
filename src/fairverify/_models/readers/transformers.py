"""scikit-learn's encoders, scalers and imputer, and optbinning's bins, a column at a time."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Floats
from fairverify._models.readers.features import (
    ONLY_FINITE,
    REFUSE_INFINITE,
    Feature,
    Matrix,
    Step,
    Values,
    as_level,
    code_indicator,
    flag,
    is_nan,
    lookup,
    stepwise,
    substitute,
)

# A function, and its second operand for each column.
Operation = tuple[np.ufunc, Any]
# The code of a value for which every indicator is 0.
_NO_GROUP = -1
# Stands for a zero that a sparse matrix stores, which XGBoost does not read as missing.
_STORED_ZERO = math.ulp(0.0)
# Increasing functions, each with the number below which it gives NaN.
_INCREASING: dict[Any, float] = {np.log1p: -1, np.log: 0, np.log2: 0, np.log10: 0, np.sqrt: 0}
_CONSTANT_IN_BINS = ("OptimalBinning", "ContinuousOptimalBinning", "MulticlassOptimalBinning")
_UNSEEN = "\0unseen"


def read_one_hot(encoder: Any, matrix: Matrix) -> Matrix:
    features, coded = list[Feature](), []
    for index, feature in enumerate(matrix.features):
        categories = encoder.categories_[index]
        merged = _merged_codes(encoder, index)
        groups = merged or range(len(categories))
        unseen = None if encoder.handle_unknown == "error" else _NO_GROUP
        if merged and encoder.handle_unknown in ("infrequent_if_exist", "warn"):
            unseen = max(groups)
        drop = None if encoder.drop_idx_ is None else encoder.drop_idx_[index]
        kept = sorted(set(groups) - {None if drop is None else groups[drop]})
        coded.append(_coded(feature, categories, groups, unseen))
        features += (coded[-1].then(code_indicator(group)) for group in kept)
    output = matrix.becomes(features, encoder.dtype, sparse=bool(encoder.sparse_output))
    return replace(output, unused=(*output.unused, *coded))


def read_ordinal(encoder: Any, matrix: Matrix) -> Matrix:
    features = []
    unseen = encoder.unknown_value if encoder.handle_unknown == "use_encoded_value" else None
    for index, feature in enumerate(matrix.features):
        categories = encoder.categories_[index]
        missing = [encoder.encoded_missing_value] if is_nan(categories[-1]) else []
        groups = _merged_codes(encoder, index) or range(len(categories) - len(missing))
        codes = np.array([*groups, *missing]).astype(encoder.dtype).tolist()
        features.append(_coded(feature, categories, codes, unseen))
    return matrix.becomes(features, encoder.dtype)


def read_target_encoder(encoder: Any, matrix: Matrix) -> Matrix:
    if encoder.target_type_ == "multiclass":
        raise Unreadable("A TargetEncoder fitted on more than two classes is not supported.")
    coded = partial(_coded, unseen=float(encoder.target_mean_))
    features = map(coded, matrix.features, encoder.categories_, encoder.encodings_)
    return matrix.becomes(features, np.float64)


def _merged_codes(encoder: Any, index: int) -> list[int]:
    """Each category's code, if the infrequent ones share the last. Otherwise empty."""
    rare = getattr(encoder, "infrequent_categories_", None)
    if rare is None or rare[index] is None:
        return []
    return [*encoder._default_to_infrequent_mappings[index].tolist()]


def _coded(
    feature: Feature, categories: Sequence[Any], codes: Sequence[float], unseen: float | None
) -> Feature:
    pairs = list(zip(map(as_level, categories), codes, strict=True))
    known = {level: code for level, code in pairs if not is_nan(level)}
    if None in known and len(known) < len(pairs):
        raise Unreadable(f"The encoder of {feature.column!r} tells None and NaN apart.")
    missing = next((code for level, code in pairs if is_nan(level)), unseen)
    return feature.then(REFUSE_INFINITE, lookup(known, unseen=unseen, missing=missing))


def read_bins(discretizer: Any, matrix: Matrix) -> Matrix:
    dtype = np.dtype(discretizer.dtype or (np.float32 if matrix.dtype == np.float32 else float))

    def bin_number(edges: Floats, values: Floats) -> Floats:
        numbers = edges[1:-1].astype(np.float64).searchsorted(values.astype(dtype), "right")
        return np.where(np.isnan(values), math.nan, numbers)

    features = []
    for feature, edges in zip(matrix.features, discretizer.bin_edges_, strict=True):
        bins = tuple(range(len(edges) - 1))
        binned = feature.then(ONLY_FINITE, Step(partial(bin_number, edges), outputs=bins))
        is_ordinal = discretizer.encode == "ordinal"
        features += [binned] if is_ordinal else [binned.then(flag(number)) for number in bins]
    return matrix.becomes(features, dtype, sparse=discretizer.encode == "onehot")


def read_standard_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    from sklearn import __version__

    # Alone among the scalers, this one casts its statistics to the type of dense data, since 1.8.
    casts = [*map(int, re.findall(r"\d+", __version__))] >= [1, 8] and not matrix.sparse
    dtype = matrix.float_dtype if casts else np.dtype(np.float64)
    centre = [(np.subtract, scaler.mean_.astype(dtype))] if scaler.with_mean else []
    scale = [_division(scaler.scale_.astype(dtype), matrix)] if scaler.with_std else []
    return _scaled(matrix, *centre, *scale)


def read_robust_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    centre = [(np.subtract, scaler.center_)] if scaler.with_centering and not matrix.sparse else []
    scale = [_division(scaler.scale_, matrix)] if scaler.with_scaling else []
    return _scaled(matrix, *centre, *scale)


def read_min_max_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    clip = _clip(scaler.feature_range, matrix) if scaler.clip else []
    return _scaled(matrix, (np.multiply, scaler.scale_), (np.add, scaler.min_), *clip)


def read_max_abs_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    clip = _clip((-1, 1), matrix) if getattr(scaler, "clip", False) else []
    return _scaled(matrix, _division(scaler.scale_, matrix), *clip)


def _division(scale: Floats, matrix: Matrix) -> Operation:
    return (np.multiply, 1.0 / scale) if matrix.sparse else (np.divide, scale)


def _clip(ends: Sequence[float], matrix: Matrix) -> list[Operation]:
    lows, highs = (np.full(len(matrix.features), end, matrix.float_dtype) for end in ends)
    return [(np.maximum, lows), (np.minimum, highs)]


def _scaled(matrix: Matrix, *operations: Operation) -> Matrix:
    """Apply each operation in place, as the scalers do."""
    dtype = matrix.float_dtype

    def scale(index: int, values: Floats) -> Floats:
        result = values.astype(dtype)
        for ufunc, operands in operations:
            # An array, since numpy 1 would round a scalar to the type of `result` first.
            ufunc(result, operands[index : index + 1], out=result)
        scaled = result.astype(np.float64, copy=False)
        if matrix.sparse:
            return np.where(scaled == 0, np.sign(values) * _STORED_ZERO, scaled)
        return scaled

    features = (
        feature.then(REFUSE_INFINITE, Step(partial(scale, index)))
        for index, feature in enumerate(matrix.features)
    )
    return matrix.becomes(features, dtype, sparse=matrix.sparse)


def read_binarizer(binarizer: Any, matrix: Matrix) -> Matrix:
    if matrix.sparse:
        raise Unreadable("A Binarizer after a sparse step is not supported.")
    dtype = matrix.float_dtype
    above = Step(lambda values: (values.astype(dtype) > binarizer.threshold) * 1.0, outputs=(0, 1))
    return matrix.as_array().then(ONLY_FINITE, above)


def read_function(transformer: Any, matrix: Matrix) -> Matrix:
    function = transformer.func
    if transformer.validate:
        matrix = matrix.as_array().then(ONLY_FINITE)
    if function is None:
        return matrix
    if function not in [*_INCREASING] or transformer.kw_args or matrix.sparse:
        name = getattr(function, "__name__", type(function).__name__)
        raise Unreadable(f"The pipeline's FunctionTransformer of {name!r} is not supported.")

    def apply(dtype: np.dtype[Any], values: Floats) -> Any:
        return function(values.astype(dtype)).astype(np.float64)

    # numpy computes in the smallest float type that holds the input: float16 for int8.
    dtypes = tuple(np.result_type(np.float16, t if t.kind != "O" else float) for t in matrix.dtypes)
    breaks = (math.nextafter(_INCREASING[function], -math.inf),)
    steps = {dtype: Step(partial(apply, dtype), breaks=breaks) for dtype in dtypes}
    features = map(Feature.then, matrix.features, [steps[dtype] for dtype in dtypes])
    return replace(matrix, features=tuple(features), dtypes=dtypes)


def read_imputer(imputer: Any, matrix: Matrix) -> Matrix:
    marker = imputer.missing_values
    blank = math.nan if type(marker).__name__ == "NAType" else as_level(marker)
    matrix = matrix.then(REFUSE_INFINITE if is_nan(blank) else ONLY_FINITE)
    keeps_type = imputer.strategy in ("most_frequent", "constant")
    dtype = matrix.dtype if keeps_type else matrix.float_dtype
    dtype = np.dtype(object) if imputer._fit_dtype.kind == "O" else dtype
    stored, keeps_empty = imputer.statistics_, imputer.keep_empty_features
    kept = [index for index, fill in enumerate(stored) if keeps_empty or not is_nan(fill)]
    # Older releases give the fills the type of the rows that are transformed.
    fills = stored[kept].astype(getattr(imputer, "_fill_dtype", dtype))
    if dtype in (np.float16, np.float32):
        fills = fills.astype(dtype)
        blank = float(dtype.type(blank)) if isinstance(blank, int | float) else blank
    features = [
        feature.then(substitute(blank, _STORED_ZERO if matrix.sparse and fill == 0 else fill))
        for feature, fill in zip(matrix.take(kept).features, map(as_level, fills), strict=True)
    ]
    if imputer.add_indicator:
        features += matrix.take(imputer.indicator_.features_).then(flag(blank)).features
    output = matrix.becomes(features, dtype, sparse=matrix.sparse)
    return replace(output, unused=matrix.without(kept))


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


STEP_READERS: dict[str, Callable[[Any, Matrix], Matrix]] = {
    "sklearn.OneHotEncoder": read_one_hot,
    "sklearn.OrdinalEncoder": read_ordinal,
    "sklearn.TargetEncoder": read_target_encoder,
    "sklearn.KBinsDiscretizer": read_bins,
    "sklearn.StandardScaler": read_standard_scaler,
    "sklearn.RobustScaler": read_robust_scaler,
    "sklearn.MinMaxScaler": read_min_max_scaler,
    "sklearn.MaxAbsScaler": read_max_abs_scaler,
    "sklearn.Binarizer": read_binarizer,
    "sklearn.FunctionTransformer": read_function,
    "sklearn.SimpleImputer": read_imputer,
    "optbinning.BinningProcess": read_binning_process,
    "optbinning.Scorecard": read_scorecard_bins,
}

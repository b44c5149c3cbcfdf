"""scikit-learn's encoders, scalers and imputer, each working on one column at a time."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Floats
from fairverify._models.readers.features import (
    REFUSE_INFINITE,
    REFUSE_MISSING,
    Feature,
    Level,
    Step,
    as_level,
    code_indicator,
    flag,
    is_nan,
    lookup,
    substitute,
)
from fairverify._models.readers.reading import Matrix

# The code of a value for which every indicator is 0.
_NO_GROUP = -1


def read_one_hot(encoder: Any, matrix: Matrix) -> Matrix:
    features: list[Feature] = []
    coded = []
    for index, (feature, categories) in enumerate(_columns(encoder, matrix)):
        groups = _groups(encoder, index, len(categories))
        unseen = None if encoder.handle_unknown == "error" else _NO_GROUP
        if encoder.handle_unknown in ("infrequent_if_exist", "warn") and _rare(encoder, index):
            unseen = max(groups)
        drop = None if encoder.drop_idx_ is None else encoder.drop_idx_[index]
        kept = sorted(set(groups) - ({groups[drop]} if drop is not None else set()))
        coded.append(_coded(feature, categories, groups, unseen))
        features += (coded[-1].then(code_indicator(group)) for group in kept)
    output = matrix.becomes(features, encoder.dtype, sparse=bool(encoder.sparse_output))
    return replace(output, unused=(*output.unused, *coded))


def read_ordinal(encoder: Any, matrix: Matrix) -> Matrix:
    features = []
    unseen = encoder.unknown_value if encoder.handle_unknown == "use_encoded_value" else None
    for index, (feature, categories) in enumerate(_columns(encoder, matrix)):
        has_missing = is_nan(categories[-1])
        groups = _groups(encoder, index, len(categories) - has_missing)
        codes = np.array([*groups, encoder.encoded_missing_value] if has_missing else groups)
        features.append(_coded(feature, categories, codes.astype(encoder.dtype).tolist(), unseen))
    return matrix.becomes(features, encoder.dtype, sparse=False)


def read_target_encoder(encoder: Any, matrix: Matrix) -> Matrix:
    if encoder.target_type_ == "multiclass":
        raise Unreadable("A TargetEncoder fitted on more than two classes is not supported.")
    features = (
        _coded(feature, categories, means.tolist(), float(encoder.target_mean_))
        for (feature, categories), means in zip(
            _columns(encoder, matrix), encoder.encodings_, strict=True
        )
    )
    return matrix.becomes(features, np.float64, sparse=False)


def read_bins(discretizer: Any, matrix: Matrix) -> Matrix:
    dtype = np.dtype(discretizer.dtype or (np.float32 if matrix.dtype == np.float32 else float))
    features = []
    for feature, edges in zip(matrix.features, discretizer.bin_edges_, strict=True):
        binned = feature.then(REFUSE_MISSING, REFUSE_INFINITE, _bin_number(edges[1:-1], dtype))
        if discretizer.encode == "ordinal":
            features.append(binned)
        else:
            features += (binned.then(flag(number)) for number in range(len(edges) - 1))
    return matrix.becomes(features, dtype, sparse=discretizer.encode == "onehot")


def _columns(encoder: Any, matrix: Matrix) -> Iterator[tuple[Feature, Sequence[Any]]]:
    return zip(matrix.features, encoder.categories_, strict=True)


def _rare(encoder: Any, index: int) -> bool:
    rare = getattr(encoder, "infrequent_categories_", None)
    return rare is not None and rare[index] is not None


def _groups(encoder: Any, index: int, count: int) -> list[int]:
    """Each category's code. The infrequent ones share the last."""
    if not _rare(encoder, index):
        return list(range(count))
    groups: list[int] = encoder._default_to_infrequent_mappings[index].tolist()
    return groups


def _coded(
    feature: Feature, categories: Sequence[Any], codes: Sequence[float], unseen: float | None
) -> Feature:
    pairs = list(zip(map(as_level, categories), codes, strict=True))
    known = {level: code for level, code in pairs if not is_nan(level)}
    if None in known and len(known) < len(pairs):
        raise Unreadable(
            f"The encoder of {feature.column!r} treats None and NaN as two categories."
        )
    missing = next((code for level, code in pairs if is_nan(level)), unseen)
    return feature.then(REFUSE_INFINITE, lookup(known, unseen=unseen, missing=missing))


def _bin_number(edges: Any, dtype: np.dtype[Any]) -> Step:
    ordered = np.array(edges, np.float64)
    return Step(
        lambda values: np.where(
            np.isnan(values), math.nan, ordered.searchsorted(values.astype(dtype), "right")
        ),
        outputs=tuple(range(len(ordered) + 1)),
    )


Operation = tuple[np.ufunc, Any]
# Stands for a zero that a sparse matrix stores, which XGBoost does not read as missing.
_STORED_ZERO = math.ulp(0.0)
# Increasing functions, each with the number below which it gives NaN.
_INCREASING: dict[np.ufunc, float] = {
    np.log1p: -1.0,
    np.log: 0.0,
    np.log2: 0.0,
    np.log10: 0.0,
    np.sqrt: 0.0,
}


def _release() -> tuple[int, ...]:
    import sklearn

    return tuple(map(int, re.findall(r"\d+", sklearn.__version__)[:2]))


def read_standard_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    if matrix.sparse:
        return _scaled(matrix, [] if scaler.scale_ is None else [(np.multiply, 1 / scaler.scale_)])
    # Alone among the scalers, this one casts its statistics to the type of the data, since 1.8.
    dtype = matrix.float_dtype if _release() >= (1, 8) else np.dtype(np.float64)
    centre = [(np.subtract, scaler.mean_.astype(dtype))] if scaler.with_mean else []
    scale = [(np.divide, scaler.scale_.astype(dtype))] if scaler.with_std else []
    return _scaled(matrix, [*centre, *scale])


def read_robust_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    centre = [(np.subtract, scaler.center_)] if scaler.with_centering else []
    scale = [_division(scaler.scale_, matrix)] if scaler.with_scaling else []
    return _scaled(matrix, scale if matrix.sparse else [*centre, *scale])


def read_min_max_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    low, high = scaler.feature_range
    clip = _clip(low, high, matrix) if scaler.clip else []
    return _scaled(matrix, [(np.multiply, scaler.scale_), (np.add, scaler.min_), *clip])


def read_max_abs_scaler(scaler: Any, matrix: Matrix) -> Matrix:
    clip = _clip(-1, 1, matrix) if getattr(scaler, "clip", False) else []
    return _scaled(matrix, [_division(scaler.scale_, matrix), *clip])


def read_binarizer(binarizer: Any, matrix: Matrix) -> Matrix:
    _refuse_sparse(binarizer, matrix)
    dtype = matrix.float_dtype
    above = Step(lambda values: (values.astype(dtype) > binarizer.threshold) * 1.0, outputs=(0, 1))
    return matrix.as_array().then(REFUSE_MISSING, REFUSE_INFINITE, above)


def read_function(transformer: Any, matrix: Matrix) -> Matrix:
    function = transformer.func
    if transformer.validate:
        matrix = matrix.as_array().then(REFUSE_MISSING, REFUSE_INFINITE)
    if function is None:
        return matrix
    if not isinstance(function, np.ufunc) or function not in _INCREASING or transformer.kw_args:
        name = getattr(function, "__name__", type(function).__name__)
        raise Unreadable(f"The pipeline's FunctionTransformer of {name!r} is not supported.")
    _refuse_sparse(transformer, matrix)
    # numpy computes in the smallest float type that holds the input: float16 for int8.
    dtypes = tuple(np.result_type(np.float16, t if t.kind != "O" else float) for t in matrix.dtypes)
    made = {dtype: _increasing(function, dtype) for dtype in set(dtypes)}
    pairs = zip(matrix.features, dtypes, strict=True)
    features = tuple(feature.then(made[dtype]) for feature, dtype in pairs)
    return replace(matrix, features=features, dtypes=dtypes)


def read_imputer(imputer: Any, matrix: Matrix) -> Matrix:
    blank = _blank(imputer.missing_values)
    matrix = matrix.then(REFUSE_INFINITE, *(() if is_nan(blank) else (REFUSE_MISSING,)))
    keeps_type = imputer.strategy in ("most_frequent", "constant")
    dtype = matrix.dtype if keeps_type else matrix.float_dtype
    dtype = np.dtype(object) if imputer._fit_dtype.kind == "O" else dtype
    statistics = imputer.statistics_
    kept = [
        index
        for index, statistic in enumerate(statistics)
        if imputer.keep_empty_features or not is_nan(statistic)
    ]
    # Older releases give the fills the type of the rows that are transformed.
    fills = statistics[kept].astype(getattr(imputer, "_fill_dtype", dtype))
    if dtype in (np.float16, np.float32):
        fills, blank = fills.astype(dtype), _rounded(blank, dtype)
    features = [
        matrix.features[index].then(
            substitute(blank, _STORED_ZERO if matrix.sparse and fill == 0 else as_level(fill))
        )
        for index, fill in zip(kept, fills, strict=True)
    ]
    if imputer.add_indicator:
        flagged = imputer.indicator_.features_
        features += (matrix.features[index].then(flag(blank)) for index in flagged)
    output = matrix.becomes(features, dtype, sparse=matrix.sparse)
    return replace(output, unused=matrix.without(kept))


def _blank(missing_values: Any) -> Level:
    return math.nan if type(missing_values).__name__ == "NAType" else as_level(missing_values)


def _rounded(level: Level, dtype: np.dtype[Any]) -> Level:
    return float(dtype.type(level)) if isinstance(level, int | float) else level


def _division(scale: Floats, matrix: Matrix) -> Operation:
    return (np.multiply, 1.0 / scale) if matrix.sparse else (np.divide, scale)


def _clip(low: float, high: float, matrix: Matrix) -> list[Operation]:
    lows, highs = (np.full(len(matrix.features), end, matrix.float_dtype) for end in (low, high))
    return [(np.maximum, lows), (np.minimum, highs)]


def _scaled(matrix: Matrix, operations: Iterable[Operation]) -> Matrix:
    """Apply each operation in place, with one operand per column."""
    listed, dtype = list(operations), matrix.float_dtype
    features = []
    for index, feature in enumerate(matrix.features):
        apply = _in_place([(ufunc, operands[index]) for ufunc, operands in listed], dtype)
        step = Step(_keeping_entries(apply) if matrix.sparse else apply)
        features.append(feature.then(REFUSE_INFINITE, step))
    return matrix.becomes(features, dtype, sparse=matrix.sparse)


def _in_place(operations: list[Operation], dtype: np.dtype[Any]) -> Callable[[Floats], Floats]:
    def apply(values: Floats) -> Floats:
        result = values.astype(dtype)
        for ufunc, operand in operations:
            # An array, since numpy 1 would round a scalar to the type of `result` first.
            ufunc(result, np.array([operand]), out=result)
        return result.astype(np.float64, copy=False)

    return apply


def _keeping_entries(apply: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    def kept(values: Floats) -> Floats:
        result = apply(values)
        return np.where(result == 0, np.sign(values) * _STORED_ZERO, result)

    return kept


def _increasing(function: np.ufunc, dtype: np.dtype[Any]) -> Step:
    return Step(
        lambda values: function(values.astype(dtype)).astype(np.float64),
        breaks=(math.nextafter(_INCREASING[function], -math.inf),),
    )


def _refuse_sparse(transformer: Any, matrix: Matrix) -> None:
    if matrix.sparse:
        raise Unreadable(f"A {type(transformer).__name__} after a sparse step is not supported.")

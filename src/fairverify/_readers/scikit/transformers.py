"""Follows columns through nested transformers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._errors import InputError
from fairverify._limits import MAX_COLUMNS, MAX_NESTING
from fairverify._readers.features import REFUSE_INFINITE, REFUSE_MISSING
from fairverify._readers.known_types import known_type
from fairverify._readers.matrix import Matrix
from fairverify._readers.scikit import encoders, numeric


def transformed(transformer: Any, matrix: Matrix, depth: int = 0) -> Matrix:
    """The columns that a fitted transformer makes from these."""
    if is_passthrough(transformer):
        return matrix
    check_nesting(depth)
    name = known_type(transformer, _LEAVES.keys() | _CONTAINERS.keys())
    if name is None:
        raise InputError(
            f"The pipeline step {type(transformer).__name__} is not supported. Apply it to the "
            "table and verify the steps after it, or test the whole with `fairverify probe`."
        )
    if name in _CONTAINERS:
        return _CONTAINERS[name](transformer, matrix, depth + 1)
    check_fitted(transformer, len(matrix.features))
    output = _LEAVES[name](transformer, matrix)
    if len(output.features) > 20 * MAX_COLUMNS:
        raise InputError(f"The pipeline makes more than the limit of {20 * MAX_COLUMNS:,} columns.")
    return output


def is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"The model is nested more deeply than the limit of {MAX_NESTING} levels.")


def check_fitted(estimator: Any, columns: int | None = None) -> None:
    """Stop unless the estimator is fitted, and on that many columns."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    name = type(estimator).__name__
    try:
        if hasattr(estimator, "is_fitted") and not estimator.is_fitted():
            raise NotFittedError
        if hasattr(estimator, "__sklearn_tags__") and not hasattr(estimator, "is_fitted"):
            check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(f"The {name} is not fitted. Call its `fit` first.") from None
    # A CatBoost model that was loaded from a file reports 0.
    expected = getattr(estimator, "n_features_in_", None) or columns
    if columns is not None and expected != columns:
        raise InputError(
            f"The {name} was fitted on {expected} columns, but the steps before it give {columns}. "
            "Fit the pipeline as a whole."
        )


def _read_pipeline(pipeline: Any, matrix: Matrix, depth: int) -> Matrix:
    for _, step in pipeline.steps:
        matrix = transformed(step, matrix, depth)
    return matrix


def _read_frozen(frozen: Any, matrix: Matrix, depth: int) -> Matrix:
    return transformed(frozen.estimator, matrix, depth)


def _read_column_transformer(transformer: Any, matrix: Matrix, depth: int) -> Matrix:
    check_fitted(transformer, len(matrix.features))
    blocks, read = [], []
    for name, step, _ in transformer.transformers_:
        indices = list(transformer._transformer_to_input_indices[name])
        if indices and not _is_drop(step):
            blocks.append(transformed(step, matrix.take(indices), depth))
            read += indices
    joined = _side_by_side(transformer, blocks, bool(transformer.sparse_output_))
    return replace(joined, unused=matrix.without(read) + joined.unused)


def _read_union(union: Any, matrix: Matrix, depth: int) -> Matrix:
    steps = [step for _, step in union.transformer_list if not _is_drop(step)]
    blocks = [transformed(step, matrix, depth) for step in steps]
    return _side_by_side(union, blocks, any(block.sparse for block in blocks))


def _is_drop(step: Any) -> bool:
    return isinstance(step, str) and step == "drop"


def _side_by_side(container: Any, blocks: Sequence[Matrix], sparse: bool) -> Matrix:
    if container.transformer_weights:
        raise InputError(
            f"A {type(container).__name__} with `transformer_weights` is not supported. Trees do "
            "not need them: train the model without."
        )
    joined = Matrix(
        tuple(feature for block in blocks for feature in block.features),
        tuple(dtype for block in blocks for dtype in block.dtypes),
        sparse,
        tuple(feature for block in blocks for feature in block.unused),
    )
    return joined if _gives_frame(container) and not sparse else joined.as_array()


def _gives_frame(transformer: Any) -> bool:
    from sklearn import get_config

    own = getattr(transformer, "_sklearn_output_config", {})
    return bool(own.get("transform", get_config()["transform_output"]) != "default")


def _read_selector(selector: Any, matrix: Matrix) -> Matrix:
    from sklearn.utils import get_tags

    if not _gives_frame(selector):
        takes_missing = get_tags(selector).input_tags.allow_nan
        matrix = matrix.as_array().then(
            *(() if takes_missing else (REFUSE_MISSING, REFUSE_INFINITE))
        )
    kept = np.flatnonzero(selector.get_support()).tolist()
    return replace(matrix.take(kept), unused=matrix.without(kept))


_CONTAINERS: dict[str, Callable[[Any, Matrix, int], Matrix]] = {
    "sklearn.Pipeline": _read_pipeline,
    "sklearn.ColumnTransformer": _read_column_transformer,
    "sklearn.FeatureUnion": _read_union,
    "sklearn.FrozenEstimator": _read_frozen,
}
_SELECTORS = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe SelectFromModel "
    "GenericUnivariateSelect RFE RFECV SequentialFeatureSelector"
)
_LEAVES: dict[str, Callable[[Any, Matrix], Matrix]] = {
    "sklearn.OneHotEncoder": encoders.read_one_hot,
    "sklearn.OrdinalEncoder": encoders.read_ordinal,
    "sklearn.TargetEncoder": encoders.read_target_encoder,
    "sklearn.KBinsDiscretizer": encoders.read_bins,
    "sklearn.StandardScaler": numeric.read_standard_scaler,
    "sklearn.RobustScaler": numeric.read_robust_scaler,
    "sklearn.MinMaxScaler": numeric.read_min_max_scaler,
    "sklearn.MaxAbsScaler": numeric.read_max_abs_scaler,
    "sklearn.Binarizer": numeric.read_binarizer,
    "sklearn.FunctionTransformer": numeric.read_function,
    "sklearn.SimpleImputer": numeric.read_imputer,
    **{f"sklearn.{name}": _read_selector for name in _SELECTORS.split()},
}

"""Opens pipelines and wrappers, and follows the columns through their steps."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fairverify._errors import InputError, Unreadable, listing
from fairverify._limits import MAX_COLUMNS, MAX_NESTING
from fairverify._models.readers import optbinning, scikit_steps
from fairverify._models.readers.cuts import Threshold
from fairverify._models.readers.features import REFUSE_INFINITE, REFUSE_MISSING
from fairverify._models.readers.reading import Matrix

# What a subclass may redefine without changing how a fitted object predicts.
_HARMLESS = frozenset({"fit", "partial_fit", "score", "get_params", "set_params"})


def known_type(instance: object, known: Container[str]) -> str | None:
    """The nearest of the object's classes that is known, as `package.Class`, with no import."""
    lineage = type(instance).__mro__
    for depth, base in enumerate(lineage):
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if name in known:
            namespaces = [vars(own) for own in lineage[:depth]] + [
                getattr(instance, "__dict__", {})
            ]
            redefined = {key for space in namespaces for key in space if _is_behaviour(base, key)}
            if redefined:
                raise Unreadable(
                    f"{type(instance).__name__} redefines {listing(sorted(redefined))} of "
                    f"{base.__name__}."
                )
            return name
    return None


def _is_behaviour(base: type, key: str) -> bool:
    if key.startswith("__"):
        return key in ("__getattr__", "__getattribute__")
    if key in _HARMLESS or key.endswith("_request"):
        return False
    inherited = next((vars(cls)[key] for cls in base.__mro__ if key in vars(cls)), None)
    return hasattr(inherited, "__get__")


_SEARCHES = "GridSearchCV RandomizedSearchCV HalvingGridSearchCV HalvingRandomSearchCV"
_PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline")
_HOLDERS = f"FrozenEstimator FixedThresholdClassifier TunedThresholdClassifierCV {_SEARCHES}"
_SCORECARD = "optbinning.Scorecard"
_WRAPPERS = {*_PIPELINES, _SCORECARD, *(f"sklearn.{name}" for name in _HOLDERS.split())}


@dataclass(frozen=True)
class Unwrapped:
    transformers: tuple[Any, ...]
    classifier: Any
    # Of the outermost wrapper that sets one, since it asks those inside only for scores.
    threshold: Threshold | None


def unwrapped(estimator: Any) -> Unwrapped:
    transformers: list[Any] = []
    threshold, depth = None, 0
    while name := known_type(estimator, _WRAPPERS):
        check_nesting(depth := depth + 1)
        if name in _PIPELINES:
            *before, estimator = _acting_steps(estimator) or [None]
            transformers += (step for step in before if not is_passthrough(step))
        elif name == "sklearn.FrozenEstimator":
            estimator = estimator.estimator
        elif name == _SCORECARD:
            # As a step, it stands for its own bins.
            check_fitted(estimator)
            transformers.append(estimator)
            estimator = estimator.estimator_
        elif "Threshold" in name:
            inner = getattr(estimator, "estimator_", estimator.estimator)
            check_fitted(estimator if "Tuned" in name else inner)
            threshold = threshold or _threshold(estimator, inner)
            estimator = inner
        else:
            estimator = _best_of(estimator)
    return Unwrapped(tuple(transformers), estimator, threshold)


def first_step(transformer: Any, depth: int = 0) -> Any:
    """The step that sees a transformer's input, and so knows the names of its columns."""
    check_nesting(depth)
    if known_type(transformer, _PIPELINES):
        steps = (first_step(step, depth + 1) for step in _acting_steps(transformer))
        return next((step for step in steps if not is_passthrough(step)), None)
    return transformer


def _best_of(search: Any) -> Any:
    check_fitted(search)
    if not hasattr(search, "best_estimator_"):
        raise InputError(
            f"The {type(search).__name__} kept no best estimator. Fit it with refit=True."
        )
    return search.best_estimator_


def _threshold(wrapper: Any, inner: Any) -> Threshold:
    asked = wrapper.response_method
    by_probability = asked == "predict_proba" or (
        asked == "auto" and hasattr(inner, "predict_proba")
    )
    response: Literal["predict_proba", "decision_function"]
    response = "predict_proba" if by_probability else "decision_function"
    if not hasattr(inner, response):
        raise InputError(
            f"The {type(wrapper).__name__} asks for {response}, which its model lacks."
        )
    if hasattr(wrapper, "best_threshold_"):
        value, label = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        value, label = wrapper.threshold, wrapper.pos_label
    if isinstance(value, str):
        value = 0.5 if by_probability else 0.0
    positive = 1 if label is None else list(inner.classes_).index(label)
    return Threshold(value, positive, response)


def transformed(transformer: Any, matrix: Matrix, depth: int = 0) -> Matrix:
    """The columns that a fitted transformer makes from these."""
    if is_passthrough(transformer):
        return matrix
    check_nesting(depth)
    name = step_type(transformer)
    if name in _CONTAINERS:
        return _CONTAINERS[name](transformer, matrix, depth + 1)
    check_fitted(transformer, len(matrix.features))
    output = _LEAVES[name](transformer, matrix)
    if len(output.features) > 20 * MAX_COLUMNS:
        raise Unreadable(f"The pipeline makes more than the limit of {20 * MAX_COLUMNS:,} columns.")
    return replace(output, frame=output.frame or _gives_frame(transformer))


def step_type(transformer: Any) -> str:
    if name := known_type(transformer, _LEAVES.keys() | _CONTAINERS.keys()):
        return name
    # Other packages reuse scikit-learn's names.
    kind, package = type(transformer).__name__, type(transformer).__module__.partition(".")[0]
    whose = "" if package in ("sklearn", "__main__") else f" of {package}"
    raise Unreadable(f"The pipeline step {kind}{whose} is not supported.")


def _acting_steps(pipeline: Any) -> list[Any]:
    """The steps that act in `predict`. Samplers act only in training."""
    skips = known_type(pipeline, _PIPELINES) == "imblearn.Pipeline"
    return [step for _, step in pipeline.steps if not (skips and hasattr(step, "fit_resample"))]


def is_passthrough(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"The model is nested more deeply than the limit of {MAX_NESTING} levels.")


def check_fitted(estimator: Any, columns: int | None = None) -> None:
    """Stop unless the estimator is fitted, and on that many columns."""
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    name = type(estimator).__name__
    try:
        if hasattr(estimator, "is_fitted"):
            if not estimator.is_fitted():
                raise NotFittedError
        elif type(estimator).__module__.startswith("optbinning."):
            estimator._check_is_fitted()
        elif isinstance(estimator, BaseEstimator):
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
    for step in _acting_steps(pipeline):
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
        raise Unreadable(
            f"A {type(container).__name__} with `transformer_weights` is not supported."
        )
    joined = Matrix(
        tuple(feature for block in blocks for feature in block.features),
        tuple(dtype for block in blocks for dtype in block.dtypes),
        sparse,
        tuple(feature for block in blocks for feature in block.unused),
        frame=True,
    )
    return joined if _gives_frame(container) and not sparse else joined.as_array()


def _gives_frame(transformer: Any) -> bool:
    from sklearn import get_config

    settings = getattr(transformer, "_sklearn_output_config", {})
    return bool(settings.get("transform", get_config()["transform_output"]) != "default")


def allows_nan(estimator: Any) -> bool:
    from sklearn import utils

    if hasattr(utils, "get_tags"):  # From scikit-learn 1.6.
        return bool(utils.get_tags(estimator).input_tags.allow_nan)
    return bool(estimator._get_tags()["allow_nan"])


def _read_selector(selector: Any, matrix: Matrix) -> Matrix:
    if not _gives_frame(selector):
        matrix = matrix.as_array().then(
            *(() if allows_nan(selector) else (REFUSE_MISSING, REFUSE_INFINITE))
        )
    kept = np.flatnonzero(selector.get_support()).tolist()
    return replace(matrix.take(kept), unused=matrix.without(kept))


_CONTAINERS: dict[str, Callable[[Any, Matrix, int], Matrix]] = {
    **dict.fromkeys(_PIPELINES, _read_pipeline),
    "sklearn.ColumnTransformer": _read_column_transformer,
    "sklearn.FeatureUnion": _read_union,
    "sklearn.FrozenEstimator": _read_frozen,
}
_SELECTORS = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe SelectFromModel "
    "GenericUnivariateSelect RFE RFECV SequentialFeatureSelector"
)
_LEAVES: dict[str, Callable[[Any, Matrix], Matrix]] = {
    "sklearn.OneHotEncoder": scikit_steps.read_one_hot,
    "sklearn.OrdinalEncoder": scikit_steps.read_ordinal,
    "sklearn.TargetEncoder": scikit_steps.read_target_encoder,
    "sklearn.KBinsDiscretizer": scikit_steps.read_bins,
    "sklearn.StandardScaler": scikit_steps.read_standard_scaler,
    "sklearn.RobustScaler": scikit_steps.read_robust_scaler,
    "sklearn.MinMaxScaler": scikit_steps.read_min_max_scaler,
    "sklearn.MaxAbsScaler": scikit_steps.read_max_abs_scaler,
    "sklearn.Binarizer": scikit_steps.read_binarizer,
    "sklearn.FunctionTransformer": scikit_steps.read_function,
    "sklearn.SimpleImputer": scikit_steps.read_imputer,
    "optbinning.BinningProcess": optbinning.read_binning_process,
    _SCORECARD: optbinning.read_scorecard_bins,
    **{f"sklearn.{name}": _read_selector for name in _SELECTORS.split()},
}

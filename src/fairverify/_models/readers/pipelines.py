"""Opens pipelines and wrappers, and follows the columns through their steps."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable, listing
from fairverify._limits import MAX_COLUMNS, MAX_NESTING
from fairverify._models.readers import optbinning, scikit_steps
from fairverify._models.readers.cuts import Threshold
from fairverify._models.readers.features import ONLY_FINITE, Matrix

# What a subclass may redefine without changing how a fitted object predicts.
_HARMLESS = frozenset({"fit", "partial_fit", "score", "get_params", "set_params"})
_PIPELINES = ("sklearn.Pipeline", "imblearn.Pipeline")
_SCORECARD, _FROZEN = "optbinning.Scorecard", "sklearn.FrozenEstimator"
_THRESHOLDS = ("sklearn.FixedThresholdClassifier", "sklearn.TunedThresholdClassifierCV")
_SEARCHES = [
    f"sklearn.{kind}SearchCV" for kind in ("Grid", "Randomized", "HalvingGrid", "HalvingRandom")
]
# These hand their input unchanged to the first of their parts.
WRAPPERS = (*_PIPELINES, _FROZEN, *_THRESHOLDS, *_SEARCHES)


@cache
def _lineage(kind: type) -> list[str]:
    """A class and its bases as `package.Class`, so that no library need be imported."""
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__]


def library_of(instance: object) -> str:
    return type(instance).__module__.partition(".")[0]


def descends(instance: Any, *names: str) -> bool:
    return any(name in names for name in _lineage(instance.__class__))


def known_type(instance: Any, known: Container[str]) -> str | None:
    """The nearest of the object's classes that is known, unless it predicts otherwise than that."""
    kind = instance.__class__
    for depth, name in enumerate(_lineage(kind)):
        if name in known:
            spaces = [*map(vars, kind.__mro__[:depth]), getattr(instance, "__dict__", {})]
            base = kind.__mro__[depth]
            if redefined := [key for space in spaces for key in space if _is_behaviour(base, key)]:
                raise Unreadable(
                    f"{kind.__name__} redefines {listing(sorted(redefined))} of {base.__name__}."
                )
            return name
    return None


@cache
def _is_behaviour(base: type, key: str) -> bool:
    """Whether an attribute of this name would replace a method that predicting may use."""
    if key.startswith("__"):
        return key in ("__getattr__", "__getattribute__")
    if key in _HARMLESS or key.endswith("_request"):
        return False
    inherited = next((vars(cls)[key] for cls in base.__mro__ if key in vars(cls)), None)
    return hasattr(inherited, "__get__")


@dataclass(frozen=True)
class Unwrapped:
    transformers: list[Any]
    classifier: Any
    # Of the outermost wrapper that sets one, since it asks those inside only for scores.
    threshold: Threshold | None


def unwrapped(estimator: Any) -> Unwrapped:
    """The classifier inside any pipelines and wrappers, and the steps before it."""
    transformers, threshold, depth = list[Any](), None, 0
    while name := known_type(estimator, (*WRAPPERS, _SCORECARD)):
        _check_nesting(depth := depth + 1)
        if name in _PIPELINES:
            *before, estimator = acting_steps(estimator) or [None]
            transformers += before
        elif name == _FROZEN:
            estimator = estimator.estimator
        elif name in _THRESHOLDS:
            inner = getattr(estimator, "estimator_", estimator.estimator)
            check_fitted(estimator if "Tuned" in name else inner)
            threshold = threshold or _threshold(estimator, inner)
            estimator = inner
        elif name == _SCORECARD:
            # As a step, it stands for its own bins.
            check_fitted(estimator)
            transformers.append(estimator)
            estimator = estimator.estimator_
        else:
            check_fitted(estimator)
            if not estimator.refit:
                raise InputError("The search kept no best estimator. Fit it with refit=True.")
            estimator = estimator.best_estimator_
    return Unwrapped(transformers, estimator, threshold)


def _threshold(wrapper: Any, inner: Any) -> Threshold:
    response = wrapper.response_method
    if response == "auto":
        response = "predict_proba" if hasattr(inner, "predict_proba") else "decision_function"
    if not hasattr(inner, response):
        raise InputError(f"The threshold classifier asks for {response}, which its model lacks.")
    if hasattr(wrapper, "best_threshold_"):
        value = wrapper.best_threshold_
        label = wrapper._curve_scorer._get_pos_label()
    else:
        value, label = wrapper.threshold, wrapper.pos_label
    if value == "auto":
        value = 0.5 if response == "predict_proba" else 0.0
    return Threshold(value, 1 if label is None else list(inner.classes_).index(label), response)


def acting_steps(pipeline: Any) -> list[Any]:
    """The steps that act in `predict`. Samplers act only in training."""
    steps = (step for _, step in pipeline.steps if not _is_passthrough(step))
    return [s for s in steps if hasattr(s, "transform") or not hasattr(s, "fit_resample")]


def _is_passthrough(step: Any) -> bool:
    is_empty = _lineage(step.__class__)[0] in _PIPELINES and not acting_steps(step)
    return step in (None, "passthrough") or is_empty


def _check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"The model is nested more deeply than the limit of {MAX_NESTING} levels.")


def check_fitted(estimator: Any, columns: int | None = None) -> None:
    """Stop unless the estimator is fitted, and on that many columns."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    name = type(estimator).__name__
    try:
        if descends(estimator, "catboost.CatBoost") and not estimator.is_fitted():
            raise NotFittedError
        if library_of(estimator) == "optbinning":
            estimator._check_is_fitted()
        elif descends(estimator, "sklearn.BaseEstimator"):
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


def step_type(transformer: Any) -> str:
    """The class as which a step is read."""
    if name := known_type(transformer, (*_STEPS, *_PIPELINES, _FROZEN, *BRANCHING)):
        return name
    # Other packages reuse scikit-learn's names.
    package = library_of(transformer)
    whose = "" if package in ("sklearn", "__main__") else f" of {package}"
    raise Unreadable(f"The pipeline step {type(transformer).__name__}{whose} is not supported.")


def transformed(steps: Sequence[Any], matrix: Matrix, depth: int = 0) -> Matrix:
    """The columns that fitted transformers make from these, one after the other."""
    _check_nesting(depth)
    for step in (step for step in steps if not _is_passthrough(step)):
        name = step_type(step)
        if name in BRANCHING:
            matrix = _side_by_side(step, matrix, depth + 1)
        elif name in _STEPS:
            check_fitted(step, len(matrix.features))
            matrix = _STEPS[name](step, matrix)
            matrix = replace(matrix, frame=matrix.frame or _gives_frame(step))
        else:
            inner = [step.estimator] if name == _FROZEN else acting_steps(step)
            matrix = transformed(inner, matrix, depth + 1)
        if len(matrix.features) > 20 * MAX_COLUMNS:
            raise Unreadable(f"The pipeline makes over {20 * MAX_COLUMNS:,} columns, the limit.")
    return matrix


def branches(container: Any, width: int) -> list[tuple[Any, Sequence[int]]]:
    """Each step of a union or a column transformer, with the positions of its columns."""
    if hasattr(container, "transformer_list"):
        found = [(step, range(width)) for _, step in container.transformer_list]
    else:
        positions = getattr(container, "_transformer_to_input_indices", {})
        fitted = getattr(container, "transformers_", ())
        found = [(step, positions.get(key, ())) for key, step, _ in fitted]
    return [(step, columns) for step, columns in found if step != "drop"]


def _side_by_side(container: Any, matrix: Matrix, depth: int) -> Matrix:
    """The columns of all branches, joined as the container joins them."""
    if container.transformer_weights:
        raise Unreadable("Steps with `transformer_weights` are not supported.")
    if not hasattr(container, "transformer_list"):
        check_fitted(container, len(matrix.features))
    parts = [part for part in branches(container, len(matrix.features)) if len(part[1])]
    blocks = [transformed([step], matrix.take(columns), depth) for step, columns in parts]
    dropped = matrix.without(index for _, columns in parts for index in columns)
    joined = Matrix(
        tuple(feature for block in blocks for feature in block.features),
        tuple(dtype for block in blocks for dtype in block.dtypes),
        bool(getattr(container, "sparse_output_", any(block.sparse for block in blocks))),
        dropped + tuple(feature for block in blocks for feature in block.unused),
        frame=True,
    )
    return joined if _gives_frame(container) and not joined.sparse else joined.as_array()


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
        matrix = (matrix if allows_nan(selector) else matrix.then(ONLY_FINITE)).as_array()
    kept = np.flatnonzero(selector.get_support()).tolist()
    return replace(matrix.take(kept), unused=matrix.without(kept))


BRANCHING = ("sklearn.ColumnTransformer", "sklearn.FeatureUnion")
_SELECTORS = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe SelectFromModel "
    "GenericUnivariateSelect RFE RFECV SequentialFeatureSelector"
)
_STEPS: dict[str, Callable[[Any, Matrix], Matrix]] = {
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

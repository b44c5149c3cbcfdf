"""Opens pipelines and wrappers, and finds what their steps do to the inputs and know of them."""

import sys
import warnings
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from fairverify._errors import InputError, Unreadable, listing
from fairverify._limits import MAX_COLUMNS, MAX_NESTING
from fairverify._models.readers import lightgbm, xgboost
from fairverify._models.readers.draft import Draft, Threshold
from fairverify._models.readers.features import ONLY_FINITE, Matrix, raw_levels
from fairverify._models.readers.reading import OpaqueModel, ReadOptions
from fairverify._models.readers.transformers import STEP_READERS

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
BRANCHING = ("sklearn.ColumnTransformer", "sklearn.FeatureUnion")
_SELECTORS = (
    "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe SelectFromModel "
    "GenericUnivariateSelect RFE RFECV SequentialFeatureSelector"
)
# For each column of a step, the input that it still is, or None. Empty where that is not known.
Inputs = Sequence[str | None]
_NO_TABLE = ReadOptions()
_ROWS_TRIED = 2_000
# Where wrappers keep the fitted estimators that they hand their own input to. The last is the
# encoder inside histogram boosting.
_INNER = (
    *("best_estimator_", "estimator_", "estimator", "estimators_", "predictors_"),
    *("calibrated_classifiers_", "_preprocessor"),
)
# Where each library keeps the names of its inputs. LightGBM has the first only from version 4.5.
_NAMES = ("feature_names_in_", "feature_name_")
_OWN_NAMES: dict[str, Callable[[Any], Any]] = {
    "catboost.CatBoost": lambda step: step.feature_names_,
    "lightgbm.Booster": lambda step: step.feature_name(),
    "xgboost.Booster": lambda step: step.feature_names,
    "optbinning.BinningProcess": lambda step: step.variable_names,
    "optbinning.Scorecard": lambda step: step.binning_process.variable_names,
}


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


_STEPS = STEP_READERS | {f"sklearn.{name}": _read_selector for name in _SELECTORS.split()}


def stored_names(step: Any) -> list[str]:
    """The names of the columns that a step was fitted on, if it kept any."""
    found = [read(step) for kind, read in _OWN_NAMES.items() if descends(step, kind)]
    found += (getattr(step, attribute, None) for attribute in _NAMES)
    return next(([*map(str, names)] for names in found if names is not None), [])


def stored_width(step: Any) -> int:
    """The number of columns that a step was fitted on, or 0."""
    if descends(step, "xgboost.Booster"):
        return int(step.num_features())
    count = getattr(step, "n_features_in_", None)
    return len(stored_names(step)) or (int(count) if isinstance(count, Integral) else 0)


def first_step(model: Any, depth: int = 0) -> Any:
    """The step that sees the model's input unchanged, and so knows its columns."""
    # Other wrappers may change the columns before they hand them on.
    if depth > MAX_NESTING or not (descends(model, *WRAPPERS) or library_of(model) == "fairlearn"):
        return model
    parts = acting_steps(model)[:1] if descends(model, "sklearn.Pipeline") else _held(model)
    # fairlearn puts a constant in place of a model that saw one class.
    asked = [first_step(p, depth + 1) for p in parts if not descends(p, "sklearn.DummyClassifier")]
    return next(filter(stored_width, [*asked, model]), [*asked, model][0])


def final_step(model: Any) -> Any:
    return model.steps[-1][1] if descends(model, "sklearn.Pipeline") else model


def inner_inputs(model: Any) -> Sequence[str]:
    """For a model that names no inputs: those of the first of its parts that does."""
    held = [model, getattr(model, "__self__", None)]
    for value in getattr(model, "__dict__", {}).values():
        listed = [*value.values()] if isinstance(value, dict) else value
        held += listed if isinstance(listed, list | tuple) else [value]
    steps = (step for inner in held if hasattr(inner, "predict") for step, _ in walk(inner))
    return next(filter(None, map(stored_names, steps)), ())


def add_evidence(model: OpaqueModel, options: ReadOptions) -> OpaqueModel:
    """Add the categories and the scales that a model's steps learnt of its inputs."""
    for step, names in walk(model.source, model.inputs or (), options):
        library = library_of(step)
        categories = getattr(step, "categories_", ())
        encoded: dict[Any, Sequence[Any]] = {}
        if library == "sklearn" and len(categories) == len(names):
            encoded = dict(zip(names, map(list, categories), strict=True))
        elif descends(step, "catboost.CatBoost") and names:
            encoded = {names[index]: [] for index in step.get_cat_feature_indices()}
        elif library in ("xgboost", "lightgbm") and stored_width(step) and not model.category_typed:
            _add_typed_inputs(model, step, names, options)
        # A booster's order gives its codes, so no other step's list replaces that.
        kept = (name for name in encoded if name and name not in model.category_typed)
        model.categories |= {name: encoded[name] for name in kept}
        for name, middle, spread in zip(names, *_trained_scales(step), strict=False):
            if name and spread > 0:
                model.scales[name] = middle, spread
    model.takes_array &= not model.category_typed
    return model


def _trained_scales(step: Any) -> tuple[Any, Any]:
    """The middle and the spread that a scaler found in each column."""
    if descends(step, "sklearn.StandardScaler") and getattr(step, "var_", None) is not None:
        return step.mean_, step.var_**0.5
    if descends(step, "sklearn.MinMaxScaler") and hasattr(step, "data_range_"):
        return step.data_min_ + step.data_range_ / 2, step.data_range_ / 4
    return (), ()


def _add_typed_inputs(model: OpaqueModel, step: Any, inputs: Inputs, options: ReadOptions) -> None:
    """Add the inputs that XGBoost or LightGBM takes with the pandas `category` type."""
    names = tuple(filter(None, inputs))
    if not inputs or None in inputs:
        names = tuple(_column_of(feature, options) for feature in stored_names(step))
    draft = Draft(options, names, options.matrix(names))
    # Behind other steps its columns need not be the table's. `predict` then has its say.
    is_direct = inputs and all(map(options.has_column, names))
    with nullcontext() if is_direct else suppress(InputError):
        if names and library_of(step) == "lightgbm":
            lightgbm.encode_categories(lightgbm.dump(step, 1), draft)
        elif names and "c" in (getattr(step, "_Booster", step).feature_types or ()):
            xgboost.encode_categories(xgboost.dump(step), draft)
        model.guesses += draft.guesses
        for feature in draft.matrix.features:
            if (name := feature.column) in draft.category_typed and name in (inputs or names):
                model.categories[name] = raw_levels([feature])
                model.category_typed[name] = draft.category_typed[name]


def walk(
    step: Any, names: Inputs = (), options: ReadOptions = _NO_TABLE, depth: int = 0
) -> Iterator[tuple[Any, Inputs]]:
    """Every step of a model, with the inputs that its columns still are."""
    if library_of(step) == "sklearn" and None not in names and options.source.columns:
        names = stored_names(step) or names
    yield step, names
    parts: list[tuple[Any, Inputs]]
    if descends(step, "sklearn.Pipeline"):
        steps = acting_steps(step)
        parts = [(s, _unchanged(steps[:at], names, s, options)) for at, s in enumerate(steps)]
    elif descends(step, *BRANCHING):
        parts = [
            (part, [names[index] for index in columns if index < len(names)])
            for part, columns in branches(step, len(names))
        ]
    else:
        # Bagging and feature elimination hand on some of the columns.
        takes_some = hasattr(step, "estimators_features_") or hasattr(step, "support_")
        parts = [(part, () if takes_some else names) for part in _held(step)]
    for part, columns in parts if depth < MAX_NESTING else ():
        yield from walk(part, columns, options, depth + 1)


def _held(wrapper: Any) -> list[Any]:
    """The estimators inside a wrapper."""
    parts: list[Any] = []
    inner: Any
    for inner in (getattr(wrapper, "__dict__", {}).get(key) for key in _INNER):
        parts += list(inner) if descends(inner, "builtins.list", "pandas.Series") else [inner]
    return [part for part in parts if part is not None]


def _unchanged(before: Sequence[Any], names: Inputs, step: Any, options: ReadOptions) -> Inputs:
    """The inputs that reach a step. A name may outlive its values, so those `before` are tried."""
    if all(descends(earlier, "sklearn.SimpleImputer") for earlier in before):
        return names
    columns = [_column_of(feature, options) for feature in stored_names(step)]
    if not any(map(options.has_column, columns)):
        return columns
    import pandas as pd

    # The steps may need the very types that the names lead to.
    with suppress(Exception), warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        given = names or options.source.columns
        raw = pd.DataFrame({name: options.own_column(name) for name in given if name})[:_ROWS_TRIED]
        rows = raw.copy()
        for earlier in before:
            rows = earlier.transform(rows)
        return [
            name if name in raw and _are_same(raw[name], values) else None
            for name, (_, values) in zip(columns, rows.items(), strict=True)
        ]
    return columns


def _are_same(given: Any, passed: Any) -> bool:
    """Filling gaps, or holding a value in another type, changes nothing that matters here."""
    pairs = zip(given.tolist(), passed.tolist(), given.isna(), strict=True)
    return all(is_gap or a == b or str(a) == str(b) for a, b, is_gap in pairs)


def _column_of(feature: str, options: ReadOptions) -> str:
    """A column transformer puts its step's name in front of a column that it passes on."""
    return feature if options.has_column(feature) else feature.partition("__")[2] or feature

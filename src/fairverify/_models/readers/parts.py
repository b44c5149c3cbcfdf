"""What a fitted estimator tells about its inputs, whatever steps it is made of."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from numbers import Integral
from typing import Any

from fairverify._errors import InputError
from fairverify._limits import MAX_NESTING
from fairverify._models.readers import lightgbm, lightgbm_categories, xgboost, xgboost_categories
from fairverify._models.readers.draft import Draft
from fairverify._models.readers.features import raw_levels
from fairverify._models.readers.pipelines import (
    BRANCHING,
    WRAPPERS,
    acting_steps,
    branches,
    descends,
    library_of,
)
from fairverify._models.readers.reading import OpaqueModel, ReadOptions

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
        if library == "sklearn" and len(categories) == len(names):
            pairs = zip(names, categories, strict=True)
            model.categories |= {name: list(listed) for name, listed in pairs if name}
        elif descends(step, "catboost.CatBoost") and names:
            encoded = (names[index] for index in step.get_cat_feature_indices())
            model.categories |= {name: [] for name in encoded if name}
        elif library in ("xgboost", "lightgbm") and stored_width(step) and not model.category_typed:
            _add_typed_inputs(model, step, names, options)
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
            lightgbm_categories.encode_categories(lightgbm.dump(step, 1), draft)
        elif names and "c" in (getattr(step, "_Booster", step).feature_types or ()):
            xgboost_categories.encode_categories(xgboost.dump(step), draft)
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

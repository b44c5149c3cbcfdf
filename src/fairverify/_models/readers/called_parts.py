"""What a fitted estimator tells about its inputs, whatever steps it is made of."""

import math
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from itertools import chain
from numbers import Integral
from typing import Any

from fairverify._assumptions import Assumption
from fairverify._errors import InputError
from fairverify._limits import MAX_NESTING
from fairverify._models.readers.features import raw_levels
from fairverify._models.readers.lightgbm_categories import named_categories
from fairverify._models.readers.pipelines import is_passthrough
from fairverify._models.readers.reading import Matrix, ReadOptions, are_real
from fairverify._models.readers.stored import decode_ubjson
from fairverify._models.readers.xgboost_trees import read_inputs

# For each column of a step, the input that it still is, or None. Empty where that is not known.
Inputs = Sequence[str | None]
Steps = Sequence[tuple[Any, Inputs]]
# Inputs' categories in the order of their codes, the type that those must have, and guesses.
Typed = tuple[dict[str, Any], Mapping[str, str | None], Sequence[Assumption]]
_ROWS_TRIED = 2_000
# Where wrappers keep the fitted estimators that they hand their own input to. The last is the
# encoder inside histogram boosting.
_INNER = (
    "best_estimator_",
    "estimator_",
    "estimator",
    "estimators_",
    "predictors_",
    "calibrated_classifiers_",
    "_preprocessor",
)


def library_of(instance: object) -> str:
    return type(instance).__module__.partition(".")[0]


def descends(instance: object, name: str) -> bool:
    """Whether it descends from `package.Class`, which need not be installed."""
    lineage = type(instance).__mro__
    return name in (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in lineage)


def is_pipeline(step: Any) -> bool:
    return descends(step, "sklearn.Pipeline")


def stored_inputs(estimator: Any, depth: int = 0) -> tuple[Sequence[str] | None, int | None]:
    """The names and the number of the columns that it was fitted on, where it kept them."""
    # Other wrappers may change the columns before they hand them on.
    if depth < MAX_NESTING and (is_pipeline(estimator) or library_of(estimator) == "fairlearn"):
        parts = [part for part, _ in _parts(estimator, (), ReadOptions())]
        parts = parts[: 1 if is_pipeline(estimator) else None]
        # fairlearn puts a constant in place of a model that saw one class.
        asked = (part for part in parts if not descends(part, "sklearn.DummyClassifier"))
        found = (stored_inputs(part, depth + 1) for part in asked)
        if stored := next((each for each in found if each[1] is not None), None):
            return stored
    names = _own_names(estimator)
    if names is None:
        count = getattr(estimator, "n_features_in_", None)
        return None, int(count) if isinstance(count, Integral) else None
    # These make up names for the columns of an array.
    makes_up_names = library_of(estimator) in ("lightgbm", "catboost")
    return None if makes_up_names and not are_real(names) else names, len(names)


def inner_inputs(estimator: Any) -> Sequence[str]:
    """For a model that names no inputs: those of the first of its parts that does."""
    held = [estimator, getattr(estimator, "__self__", None)]
    for value in getattr(estimator, "__dict__", {}).values():
        is_many = isinstance(value, list | tuple | dict)
        held += (value.values() if isinstance(value, dict) else value) if is_many else [value]
    for model in (each for each in held if hasattr(each, "predict")):
        for step, _ in steps_on_inputs(model, (), ReadOptions()):
            if names := stored_inputs(step)[0]:
                return names
    return ()


def _own_names(step: Any) -> list[str] | None:
    if descends(step, "catboost.CatBoost"):
        names = step.feature_names_
    elif descends(step, "lightgbm.Booster"):
        names = step.feature_name()
    elif descends(step, "xgboost.Booster"):
        names = step.feature_names
    else:
        # LightGBM has the first only from version 4.5.
        names = getattr(step, "feature_names_in_", getattr(step, "feature_name_", None))
    return None if names is None else [str(name) for name in names]


def encoded_categories(steps: Steps) -> dict[str, list[Any]]:
    """The inputs that go into an encoder, each with its categories where those are listed."""
    found: dict[str | None, list[Any]] = {}
    for step, names in steps:
        categories = getattr(step, "categories_", ())
        if library_of(step) == "sklearn" and len(categories) == len(names):
            found.update(zip(names, map(list, categories), strict=True))
        elif descends(step, "catboost.CatBoost") and names:
            found.update((names[at], []) for at in step.get_cat_feature_indices())
    return {name: categories for name, categories in found.items() if name is not None}


def trained_scales(steps: Steps) -> dict[str, tuple[float, float]]:
    """The middle and the spread that a scaler found in each input that goes straight into it."""
    found: dict[str | None, tuple[float, float]] = {}
    for step, names in steps:
        if descends(step, "sklearn.StandardScaler") and getattr(step, "var_", None) is not None:
            middles, spreads = step.mean_, step.var_**0.5
        elif descends(step, "sklearn.MinMaxScaler") and hasattr(step, "data_range_"):
            middles, spreads = step.data_min_ + step.data_range_ / 2, step.data_range_ / 4
        else:
            continue
        found.update(zip(names, zip(middles, spreads, strict=True), strict=False))
    return {name: scale for name, scale in found.items() if name and scale[1] > 0}


def typed_inputs(steps: Steps, options: ReadOptions) -> Typed:
    """The inputs that XGBoost or LightGBM takes with the pandas `category` type."""
    for step, inputs in steps:
        is_fitted = type(step).__name__ == "Booster" or hasattr(step, "n_features_in_")
        if library_of(step) not in ("xgboost", "lightgbm") or not is_fitted:
            continue
        read = _of_xgboost if library_of(step) == "xgboost" else _of_lightgbm
        names = [name for name in inputs if name is not None]
        if not inputs or None in inputs:
            names = [_column_of(feature, options) for feature in _own_names(step) or ()]
        if not names:
            continue
        # Behind other steps its columns need not be the table's. `predict` then has its say.
        is_direct = inputs and all(map(options.has_column, names))
        with nullcontext() if is_direct else suppress(InputError):
            found, types, guesses = read(
                step, Matrix.of_inputs(names, options, frame=True), options
            )
            kept = [name for name in found if name in (inputs or names)]
            return {n: found[n] for n in kept}, {n: types.get(n) for n in kept}, guesses
    return {}, {}, ()


def _of_xgboost(step: Any, matrix: Matrix, options: ReadOptions) -> Typed:
    booster = step.get_booster() if hasattr(step, "get_booster") else step
    if "c" not in (booster.feature_types or ()):
        return {}, {}, ()
    found = read_inputs(decode_ubjson(bytes(booster.save_raw("ubj"))), matrix, math.nan, options)
    named = (each for each in found.sets.features() if each.column in found.category_typed)
    categories = {each.column: raw_levels([each]) for each in named}
    return categories, found.category_typed, found.guesses


def _of_lightgbm(step: Any, matrix: Matrix, options: ReadOptions) -> Typed:
    text = getattr(step, "booster_", step).model_to_string(1)
    ranges = text.partition("\nfeature_infos=")[2].partition("\n")[0]
    named, guesses = named_categories(ranges, text, matrix.features, options)
    return {matrix.features[at].column: named[at] for at in named}, {}, guesses


def steps_on_inputs(step: Any, names: Inputs, options: ReadOptions, depth: int = 0) -> Steps:
    """Every step, with the inputs that its columns still are."""
    if library_of(step) == "sklearn" and None not in names:
        names = _own_names(step) or names
    parts = _parts(step, names, options) if depth < MAX_NESTING else ()
    inner = (steps_on_inputs(part, columns, options, depth + 1) for part, columns in parts)
    return [(step, names), *chain.from_iterable(inner)]


def _parts(step: Any, names: Inputs, options: ReadOptions) -> Iterator[tuple[Any, Inputs]]:
    if is_pipeline(step):
        parts = [part for _, part in step.steps if not is_passthrough(part)]
        parts = [part for part in parts if not hasattr(part, "fit_resample")]
        for index, part in enumerate(parts):
            is_raw = all(descends(each, "sklearn.SimpleImputer") for each in parts[:index])
            yield part, names if is_raw else _unchanged(parts[:index], names, part, options)
    elif descends(step, "sklearn.ColumnTransformer"):
        positions = getattr(step, "_transformer_to_input_indices", {})
        for label, part, _ in getattr(step, "transformers_", ()):
            yield part, [names[index] for index in positions.get(label, ()) if index < len(names)]
    elif descends(step, "sklearn.FeatureUnion"):
        yield from ((part, names) for _, part in step.transformer_list)
    else:
        # Bagging and feature elimination hand on some of the columns.
        names = () if hasattr(step, "estimators_features_") or hasattr(step, "support_") else names
        for inner in (getattr(step, "__dict__", {}).get(attribute) for attribute in _INNER):
            is_many = isinstance(inner, list) or descends(inner, "pandas.Series")
            held: Any = inner if is_many else [] if inner is None else [inner]
            yield from ((part, names) for part in held)


def _unchanged(before: Sequence[Any], names: Inputs, step: Any, options: ReadOptions) -> Inputs:
    """A name may outlive its values, so the steps `before` are tried on the table's first rows."""
    features = _own_names(step) or ()
    columns = [_column_of(feature, options) for feature in features]
    if not any(map(options.has_column, columns)):
        return columns
    import pandas as pd

    try:
        given = names or options.source.columns
        raw = pd.DataFrame({name: options.own_column(name) for name in given if name})[:_ROWS_TRIED]
        rows = raw.copy()
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
            for earlier in before:
                rows = earlier.transform(rows)
        return [
            name if name in raw and _are_same(raw[name], values) else None
            for name, (_, values) in zip(columns, rows.items(), strict=True)
        ]
    except Exception:
        # They may need the very types that the names lead to.
        return columns


def _are_same(given: Any, passed: Any) -> bool:
    """Filling gaps, or holding a value in another type, changes nothing that matters here."""
    pairs = zip(given.tolist(), passed.tolist(), given.isna(), strict=True)
    return all(is_gap or a == b or str(a) == str(b) for a, b, is_gap in pairs)


def _column_of(feature: str, options: ReadOptions) -> str:
    """A column transformer puts its step's name in front of a column that it passes on."""
    return feature if options.has_column(feature) else feature.partition("__")[2] or feature

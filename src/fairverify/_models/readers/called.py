"""A model that is only called: how to ask it, and what it says of its inputs and classes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fairverify._assumptions import Assumption
from fairverify._errors import InputError, listing
from fairverify._models.readers import optbinning
from fairverify._models.readers.called_parts import (
    descends,
    encoded_categories,
    inner_inputs,
    is_pipeline,
    library_of,
    steps_on_inputs,
    stored_inputs,
    trained_scales,
    typed_inputs,
)
from fairverify._models.readers.cuts import last_column
from fairverify._models.readers.reading import ReadOptions

# From a frame or an array of rows, and `ATTRIBUTE` if the model takes that, to an answer for each.
Call = Callable[..., Any]
# The argument in which fairlearn's models take each row's group.
ATTRIBUTE = "sensitive_features"
_ARRAY_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost")


@dataclass(frozen=True, eq=False)
class OpaqueModel:
    description: str
    # A class for each row, or a score.
    predict: Call
    # None where it does not say what its inputs are.
    inputs: tuple[str, ...] | None = None
    # In that case, the inputs of a model inside it, which may be its own too.
    inner_inputs: Sequence[str] = ()
    # Whether it was fitted on an array, and so gets one in place of a frame.
    takes_array: bool = False
    takes_attribute: bool = False
    # Whether it is our own reading of a file, which takes any spelling of its values.
    is_reading: bool = False
    # Whether it names its inputs and comes from a library that returns plain arrays.
    gives_arrays: bool = False
    # Whether it is meant to ignore its inputs.
    is_baseline: bool = False
    # Empty where it lists none.
    classes: Sequence[Any] = ()
    # Each has a column for each class, or one for the second of two.
    probabilities: Call | None = None
    margins: Call | None = None
    # For a model that decides at random: its chance of giving each class.
    chances: Call | None = None
    # The inputs that it takes as categories, even if they are numbers, with any that it lists.
    categories: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    # Those that must have the pandas `category` type, each with its categories' type or None.
    category_typed: Mapping[str, str | None] = field(default_factory=dict)
    # For some inputs, their middle and spread in training.
    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # Why it was not read as trees. None where that was not tried.
    reason: str | None = None
    # Of the model file, if it came from one.
    sha256: str | None = None
    # Which other release saved it or, for our own reading, what that assumed.
    notes: tuple[str, ...] = ()
    guesses: Sequence[Assumption] = ()
    # Whether neither its file nor the user says which number, if any, means missing.
    forgot_missing: bool = False


def opaque_estimator(source: Any, options: ReadOptions) -> OpaqueModel:
    """Any object with `predict`, or a function."""
    if isinstance(source, type) or not (hasattr(source, "predict") or callable(source)):
        raise InputError(
            f"A {type(source).__name__} is not a model. Give a fitted estimator, a model file, or "
            "a function from a pandas frame to decisions."
        )
    first = source.steps[0][1] if is_pipeline(source) else source
    stored, count = optbinning.stored_inputs(first, options) or stored_inputs(source)
    inputs = None if count is None else options.input_names(stored, count)
    final = source.steps[-1][1] if is_pipeline(source) else source
    listed = getattr(source, "classes_", None)
    chances = _chances(source, final) if hasattr(final, "_pmf_predict") else None
    classes = (0, 1) if chances else () if listed is None else _one_output(listed)
    steps = steps_on_inputs(source, inputs or (), options)
    predict = getattr(source, "predict", source)
    # Over two classes, XGBoost's `predict` then gives a column of 0 and 1 for each.
    objectives = [getattr(step, "objective", None) for step, _ in steps]
    is_one_hot = len(classes) == 2 and "multi:softprob" in objectives
    # Among more, such margins are those of pairs of classes.
    shapes = [getattr(step, "decision_function_shape", None) for step, _ in steps]
    are_pairs = len(classes) > 2 and "ovo" in shapes
    listed_codes, category_typed, guesses = typed_inputs(steps, options)
    return OpaqueModel(
        _description(source, final),
        (lambda rows, **more: last_column(predict(rows, **more))) if is_one_hot else predict,
        inputs,
        inner_inputs(source) if inputs is None else (),
        takes_array=count is not None and stored is None,
        takes_attribute=_takes_attribute(getattr(final, "predict", final)),
        gives_arrays=inputs is not None and library_of(final) in _ARRAY_LIBRARIES,
        is_baseline=descends(final, "sklearn.DummyClassifier"),
        classes=classes,
        probabilities=getattr(source, "predict_proba", None),
        margins=None if are_pairs else getattr(source, "decision_function", None),
        chances=chances,
        categories={**encoded_categories(steps), **listed_codes},
        scales=trained_scales(steps),
        category_typed=category_typed,
        guesses=guesses,
    )


def _description(source: Any, final: Any) -> str:
    if not hasattr(source, "predict"):
        return f"function {getattr(source, '__name__', type(source).__name__)}"
    return f"{'' if final is source else 'pipeline ending in '}{type(final).__name__}"


def _one_output(classes: Any) -> list[Any]:
    listed = list(classes)
    if any(np.ndim(each) for each in listed):
        raise InputError(
            "The model predicts several outputs. Wrap it in a function that returns one of them."
        )
    return listed


def _takes_attribute(predict: Call) -> bool:
    try:
        return ATTRIBUTE in inspect.signature(predict).parameters
    except (TypeError, ValueError):
        # Native code need not have a signature.
        return False


def _chances(source: Any, final: Any) -> Call:
    """fairlearn's mitigators draw each decision from `_pmf_predict`."""
    if library_of(final) == "fairlearn" and hasattr(final, "weights_"):
        kinds = {base.__name__ for base in type(final.constraints).__mro__}
        if "ClassificationMoment" not in kinds:
            raise InputError(
                "The model draws one of several regressors at random. Wrap it in a function that "
                "returns decisions, with a fixed seed."
            )
    known = getattr(getattr(final, "interpolated_thresholder_", final), "interpolation_dict", None)

    def chances(rows: Any, **arguments: Any) -> Any:
        if known is not None:
            _refuse_strangers(arguments[ATTRIBUTE], list(known))
        if final is not source and len(source.steps) > 1:
            rows = source[:-1].transform(rows)
        return final._pmf_predict(rows, **arguments)

    return chances


def _refuse_strangers(attribute: Any, known: Sequence[Any]) -> None:
    """fairlearn silently refuses everyone whose group it has no threshold for."""
    from sklearn.utils import check_array

    # As fairlearn converts them, so that a truth value beside a number is 0 or 1.
    groups = check_array(attribute.drop_duplicates(), dtype=None, ensure_2d=False)
    if groups.ndim == 2:
        # It joins several columns into one text.
        escaped = np.char.replace(np.char.replace(groups.astype(str), "\\", "\\\\"), ",", "\\,")
        groups = np.array([",".join(row) for row in escaped])
    if strangers := [group for group in groups.tolist() if group not in known]:
        raise InputError(
            f"The model has thresholds for the groups {listing(map(str, known))}, but would be "
            f"given {listing(strangers)}. Name the columns that it was fitted with, in order, "
            "with --sensitive-features."
        )

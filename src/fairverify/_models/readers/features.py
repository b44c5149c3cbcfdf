"""Features: what a model computes with, each as a chain of steps from one raw column."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import Unreadable
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.variables import IntervalText, Value

# Floats, or Python objects while a column still holds categories. NaN is missing in both.
Values = NDArray[Any]
# scikit-learn treats None as a category of its own, apart from NaN.
Level = Value | None


@dataclass(frozen=True, eq=False)
class Step:
    """One operation on a column, computed with the library's own rounding.

    On numbers it must be monotone, constant or all NaN between any two `breaks` and `levels`.
    That is what lets a threshold behind it be traced back to raw values by bisection.
    """

    apply: Callable[[Values], Values]
    # `replace` keeps categories as they are; `lookup` turns them into numbers; `flag` gives a
    # number for numbers and categories alike.
    role: Literal["number", "replace", "lookup", "flag"] = "number"
    # A break `b` separates `x <= b` from `x > b`.
    breaks: tuple[float, ...] = ()
    # Values that the step singles out by equality.
    levels: tuple[Level, ...] = ()
    # The inputs on which the library raises an error.
    refuses: Callable[[Values], Bools] | None = None
    # Every number that it can give, if those are few.
    outputs: tuple[float, ...] = ()


@dataclass(frozen=True)
class Feature:
    """A raw column, and the steps that it passes through."""

    column: str
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> "Feature":
        return Feature(self.column, self.steps + steps)

    def apply(self, values: Values) -> Values:
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step.apply(values)
        return values

    @property
    def is_raw(self) -> bool:
        """Whether it is the table's column as it stands."""
        return self.steps in ((), (HELD_AS_FLOAT32,))

    @property
    def role(self) -> str:
        """The role of the first step that does more than replace values."""
        return next((step.role for step in self.steps if step.role != "replace"), "replace")


@dataclass(frozen=True)
class Matrix:
    """The columns that one step of a pipeline hands to the next."""

    features: tuple[Feature, ...] = ()
    # One per feature. They decide in which float type the next step computes.
    dtypes: tuple[np.dtype[Any], ...] = ()
    # A sparse matrix leaves its zeros out, and XGBoost reads those as missing.
    sparse: bool = False
    # Features that some step computed and a later one dropped. They can still make it refuse a row.
    unused: tuple[Feature, ...] = ()
    # Whether the columns are a frame, and not one array.
    frame: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of one array that holds every column."""
        return np.result_type(*set(self.dtypes) or [np.float64])

    @property
    def float_dtype(self) -> np.dtype[Any]:
        """The type in which scikit-learn computes on these columns."""
        return self.dtype if self.dtype in (np.float16, np.float32) else np.dtype(np.float64)

    def as_array(self) -> "Matrix":
        return replace(self, dtypes=(self.dtype,) * len(self.dtypes), frame=False)

    def then(self, *steps: Step) -> "Matrix":
        return replace(self, features=tuple(feature.then(*steps) for feature in self.features))

    def take(self, indices: Sequence[int]) -> "Matrix":
        """Some of the columns, as the input of one branch."""
        features = tuple(self.features[index] for index in indices)
        dtypes = tuple(self.dtypes[index] for index in indices)
        return replace(self, features=features, dtypes=dtypes, unused=())

    def without(self, kept: Iterable[int]) -> tuple[Feature, ...]:
        """The unused features once only these columns are kept."""
        return self.unused + self.take(sorted({*range(len(self.features))} - {*kept})).features

    def becomes(self, features: Iterable[Feature], dtype: Any, *, sparse: bool = False) -> "Matrix":
        """A step's output, all of one type."""
        made = tuple(features)
        return Matrix(made, (np.dtype(dtype),) * len(made), sparse, self.unused)


def by_column(features: Iterable[Feature]) -> dict[str, list[Feature]]:
    found: dict[str, list[Feature]] = {}
    for feature in features:
        found.setdefault(feature.column, []).append(feature)
    return found


def raw_levels(features: Iterable[Feature]) -> list[Level]:
    """The raw values that the features single out, with an encoder's categories first."""
    steps: dict[Step, None] = {}
    for feature in features:
        # Only the steps up to the first that makes numbers see raw values.
        turning = (count for count, step in enumerate(feature.steps, 1) if step.role != "replace")
        steps |= dict.fromkeys(reversed(feature.steps[: next(turning, None)]))
    levels = (level for step in steps if step.role != "number" for level in step.levels)
    return list(dict.fromkeys(levels))


class Samples:
    """Runs one set of raw values through many features, computing a shared start only once."""

    def __init__(self, values: Values) -> None:
        # Whether any feature so far makes its library raise an error.
        self.refused = np.zeros(len(values), np.bool_)
        self._steps: tuple[Step, ...] = ()
        self._results = [values]

    def through(self, feature: Feature) -> Values:
        shared = 0
        for step, before in zip(feature.steps, self._steps, strict=False):
            if step is not before:
                break
            shared += 1
        del self._results[shared + 1 :]
        with np.errstate(all="ignore"):
            for step in feature.steps[shared:]:
                if step.refuses:
                    self.refused |= step.refuses(self._results[-1])
                self._results.append(step.apply(self._results[-1]))
        self._steps = feature.steps
        return self._results[-1]


def refused(features: Iterable[Feature], values: Values) -> Bools:
    """The raw values on which the library raises an error."""
    samples = Samples(values)
    for feature in features:
        samples.through(feature)
    return samples.refused


def is_missing(values: Values) -> Bools:
    return np.asarray(values != values, np.bool_)


def is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)


def as_level(value: object) -> Level:
    """A library's category as a plain Python value."""
    plain = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if plain is None or isinstance(plain, Value):
        return plain
    if type(value).__name__ == "Interval":
        return IntervalText(value)
    raise Unreadable(f"The category {value!r}, of type {type(value).__name__}, is not supported.")


def printed_as(text: str) -> Value:
    """The number or truth value that prints as this text, or else the text."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(number := kind(text)) == text and math.isfinite(number):
                return number
    return {"False": False, "True": True}.get(text, text)


def _is_infinite(values: Values) -> Bools:
    return equal_to(values, math.inf) | equal_to(values, -math.inf)


def _through_float32(values: Values) -> Floats:
    return values.astype(np.float32).astype(np.float64)


TO_FLOAT32 = Step(_through_float32)
TO_FLOAT64 = Step(lambda values: values.astype(np.float64, copy=False))
REFUSE_MISSING = Step(np.asarray, "replace", refuses=is_missing)
REFUSE_INFINITE = Step(np.asarray, "replace", refuses=_is_infinite)
ONLY_FINITE = Step(np.asarray, "replace", refuses=lambda x: is_missing(x) | _is_infinite(x))
# A column that the table holds as float32. Its categories are float32 values already.
HELD_AS_FLOAT32 = Step(
    lambda values: values if values.dtype == object else _through_float32(values), role="replace"
)


def equal_to(values: Values, level: Level) -> Bools:
    return is_missing(values) if is_nan(level) else np.asarray(values == level, np.bool_)


def substitute(old: Level, new: Level) -> Step:
    """Put `new` in place of `old`. Either may be NaN, for missing."""
    is_text = not isinstance(new, int | float)

    def put(values: Values) -> Values:
        result, where = values.copy(), equal_to(values, old)
        # Text among numbers is refused by whatever reads the numbers next.
        result[where] = math.nan if is_text and values.dtype != object else new
        return result

    def refuses(values: Values) -> Bools:
        return equal_to(values, old) & (values.dtype != object)

    levels = () if is_nan(old) else (old,)
    return Step(put, role="replace", levels=levels, refuses=refuses if is_text else None)


def flag(level: Level) -> Step:
    """1 for this value, which may be NaN, and 0 for every other."""
    levels = () if is_nan(level) else (level,)
    return Step(lambda values: equal_to(values, level) * 1.0, "flag", levels=levels, outputs=(0, 1))


def stepwise(starts: Floats, results: Floats, *, missing: float) -> Step:
    """Give `results[0]` below the first of the sorted `starts`, and the next from each one on."""
    return Step(
        lambda values: np.where(
            np.isnan(values), missing, results[starts.searchsorted(values, "right")]
        ),
        breaks=tuple(np.nextafter(starts, -math.inf).tolist()),
        outputs=(*results.tolist(), missing),
    )


def lookup(codes: Mapping[Any, float], *, unseen: float | None, missing: float | None) -> Step:
    """Turn categories into numbers. None means that the library raises an error there."""

    def code(value: Level) -> float | None:
        return missing if value != value else codes.get(value, unseen)

    return Step(
        lambda values: np.array([code(value) for value in values.tolist()], np.float64),
        role="lookup",
        levels=tuple(codes),
        refuses=lambda values: np.array([code(value) is None for value in values.tolist()], bool),
        outputs=tuple(code for code in {*codes.values(), unseen, missing} if code is not None),
    )


def code_indicator(code: int) -> Step:
    """1 for one code of a lookup. That is constant between its levels, so this needs no breaks."""
    return Step(lambda codes: (codes == code).astype(np.float64))

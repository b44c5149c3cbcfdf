"""Features: what a tree compares, as a chain of steps from one raw column."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.variables import Value

# Floats, or Python objects while a column still holds categories. NaN is missing in both.
Values = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Step:
    """One operation on a column, computed with the library's own rounding.

    On numbers it must be monotone, constant or all NaN between any two `breaks` and `levels`.
    That is what lets a threshold behind it be traced back to raw values by bisection.
    """

    apply: Callable[[Values], Values]
    # `replace` keeps categories as they are; `lookup` turns them into numbers.
    role: Literal["number", "replace", "lookup"] = "number"
    # A break `b` separates `x <= b` from `x > b`.
    breaks: tuple[float, ...] = ()
    # Values that the step singles out by equality.
    levels: tuple[Value, ...] = ()
    # The inputs on which the library raises an error.
    refuses: Callable[[Values], Bools] | None = None


@dataclass(frozen=True)
class Feature:
    column: str
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> "Feature":
        return Feature(self.column, self.steps + steps)

    def apply(self, values: Values) -> Values:
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step.apply(values)
        return values

    def refused(self, values: Values) -> Bools:
        refused = np.zeros(len(values), np.bool_)
        with np.errstate(all="ignore"):
            for step in self.steps:
                if step.refuses:
                    refused |= step.refuses(values)
                values = step.apply(values)
        return refused

    @property
    def reads_categories(self) -> bool:
        roles = (step.role for step in self.steps if step.role != "replace")
        return next(roles, "number") == "lookup"


def is_missing(values: Values) -> Bools:
    return np.asarray(values != values, np.bool_)


def _through_float32(values: Values) -> Floats:
    return values.astype(np.float32).astype(np.float64)


TO_FLOAT32 = Step(_through_float32)
REFUSE_MISSING = Step(lambda values: values, role="replace", refuses=is_missing)


def replace(old: Value, new: Value) -> Step:
    """Put `new` in place of `old`. Either may be NaN, for missing."""
    if isinstance(old, float) and math.isnan(old):
        return Step(lambda values: _put(values, is_missing(values), new), role="replace")
    return Step(lambda values: _put(values, values == old, new), role="replace", levels=(old,))


def _put(values: Values, where: Bools, new: Value) -> Values:
    result = values.astype(object) if isinstance(new, str) else values.copy()
    result[where] = new
    return result


def lookup(codes: Mapping[Value, float], *, unseen: float | None, missing: float | None) -> Step:
    """Turn categories into numbers. None means that the library raises an error there."""

    def code(value: Value) -> float | None:
        return missing if value != value else codes.get(value, unseen)

    return Step(
        lambda values: np.array([code(value) for value in values.tolist()], np.float64),
        role="lookup",
        levels=tuple(codes),
        refuses=lambda values: np.array([code(value) is None for value in values.tolist()], bool),
    )

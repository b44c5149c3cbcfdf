"""What every reader is given, and what it returns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Bools, Floats
from fairverify._ir.model import Model
from fairverify._ir.variables import Value
from fairverify._limits import MAX_COLUMNS
from fairverify._models.readers.features import HELD_AS_FLOAT32, Feature, Step

# What XGBoost, LightGBM and CatBoost call the columns of an array.
_PLACEHOLDER = re.compile(r"(?:f|Column_|)(\d+)")


def numbered_inputs(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


@dataclass(frozen=True)
class ReadOptions:
    trust_pickle: bool = False
    # Types that a skops file may hold beyond the allow-list.
    trust_type: Sequence[str] = ()
    # Predict the second class when its probability is at least this.
    threshold: float | None = None
    # The number that stands for a missing value, for formats that do not store it.
    missing: float | None = None
    # Names the inputs of a model that stores only how many it has.
    name_inputs: Callable[[int], Sequence[str]] = numbered_inputs
    # Whether the table holds a column as float32, in which scalers then compute.
    is_float32: Callable[[str], bool] = lambda column: False
    # The numpy type of a column held in 8 or 16 bits, which numpy promotes to less than float64.
    short_type: Callable[[str], str | None] = lambda column: None
    # The share of a column's distinct values that are among some categories. None if unknown.
    share_among: Callable[[str, Sequence[Value]], float | None] = lambda column, known: None
    # The first rows of a column as a pandas series of the user's own type. None if unknown.
    own_column: Callable[[str], Any] = lambda column: None
    # The same, but few enough rows to try a step on.
    first_rows: Callable[[str], Any] = lambda column: None
    # The table itself, if it is one array or a sparse matrix.
    array: Any = None
    # The table's columns, for formats that rewrite their names.
    columns: Sequence[str] = ()
    # Whether the table has this column, in which case a name such as `f0` is a real one.
    has_column: Callable[[str], bool] = lambda column: False
    # A column's categories in training order, for models that store their names wrongly.
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def input_names(self, stored: Sequence[str] | None, count: int) -> tuple[str, ...]:
        """The names that a model stores, or else names for that many inputs."""
        check_input_count(count)
        if stored is not None and len(stored) not in (0, count):
            raise InputError(f"The model has {count} inputs but {len(stored)} names for them.")
        names = list(() if stored is None else stored)
        if not (are_real(names) or (names and all(map(self.has_column, names)))):
            names = list(self.name_inputs(count))
        if len(names) != count or not all(isinstance(name, str) for name in names):
            raise InputError(f"The model needs {count} input names, but has {listing(names)}.")
        if repeated := [name for name, times in Counter(names).items() if times > 1]:
            raise InputError(f"The model has more than one input named {listing(repeated)}.")
        return tuple(str(name) for name in names)

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.array, "toarray")

    def own_categories(self, column: str) -> list[Any] | None:
        """In their order, if the column has the pandas `category` type."""
        own = self.own_column(column)
        return own.cat.categories.tolist() if hasattr(own, "cat") else None

    def refuse_missing(self) -> None:
        """For every model but XGBoost's, whose files do not store the marker."""
        if self.missing is not None:
            raise InputError(
                "--missing is only for an XGBoost model outside a pipeline, since others store "
                "how they treat missing values. Leave it out."
            )


def check_input_count(count: int) -> None:
    if not 0 < count <= MAX_COLUMNS:
        raise InputError(f"The model has {count:,} inputs; the limit is 1 to {MAX_COLUMNS:,}.")


def are_real(names: Sequence[str]) -> bool:
    """Whether stored names say more than each input's position."""
    matches = (_PLACEHOLDER.fullmatch(name) for name in names)
    return not all(match and match[1] == str(at) for at, match in enumerate(matches)) and any(names)


@dataclass(frozen=True, eq=False)
class Live:
    """How to ask the library itself."""

    # From a frame or an array of the inputs to whether each row gets the second class.
    decide: Callable[[Any], Bools]
    # Everything that is computed from each input, which shows what the library accepts there.
    features: Mapping[str, Sequence[Feature]]
    # The labels of the frame that the library expects, or None where it expects an array.
    labels: tuple[str, ...] | None
    # The inputs that must have the pandas `category` type, each with the type that its
    # categories must have, or None for any.
    category_typed: Mapping[str, str | None]
    # As `ReadOptions.short_type`, for the inputs of a pipeline, whose steps compute in those types.
    short_types: Mapping[str, str] = field(default_factory=dict)
    # Whether the user's rows are a sparse matrix.
    sparse: bool = False


@dataclass(frozen=True)
class Reading:
    model: Model
    # The estimator's input columns in order, including any that it drops unread.
    inputs: tuple[str, ...]
    # The live estimator, where one is at hand to compare with.
    estimator: Any = None
    # Of the model file, if it came from one.
    sha256: str | None = None
    # Set whenever `estimator` is.
    live: Live | None = None
    # Whether the library rewrote spaces in the inputs' names as underscores.
    spaces_as_underscores: bool = False
    # For inputs whose numbers the model takes as categories: the codes that it lists.
    known_codes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # False where the source keeps no class labels, so that 0 and 1 stand for them.
    stores_classes: bool = True
    # Whether neither the source nor the user says what meant missing: a marker, or sparse zeros.
    forgot_missing: bool = False
    # For each node of the first tree, the weight of the training rows that reached it, if stored.
    trained_weights: Floats | None = field(default=None, compare=False)
    # What was assumed that nobody stated, each with the option that settles it.
    guesses: tuple[tuple[str, str], ...] = ()
    # Set if inputs are real numbers. Each cut is then the decimal that it prints as, but for
    # these, which were written with more digits than a float keeps. By input and cut.
    decimals: Mapping[tuple[str, float], Fraction] | None = None


@dataclass(frozen=True)
class Matrix:
    features: tuple[Feature, ...]
    # One per feature. They decide in which float type the next step computes.
    dtypes: tuple[np.dtype[Any], ...]
    # A sparse matrix leaves its zeros out, and XGBoost reads those as missing.
    sparse: bool = False
    # Features that some step computed and a later one dropped.
    unused: tuple[Feature, ...] = ()
    # Whether the columns are a frame, and not one array.
    frame: bool = False

    @classmethod
    def of_inputs(cls, names: Sequence[str], options: ReadOptions, *, frame: bool) -> "Matrix":
        narrow = [options.is_float32(name) for name in names]
        features = tuple(
            Feature(name, (HELD_AS_FLOAT32,) if is_narrow else ())
            for name, is_narrow in zip(names, narrow, strict=True)
        )
        dtypes = tuple(
            np.dtype("float32" if is_narrow else options.short_type(name) or "float64")
            for name, is_narrow in zip(names, narrow, strict=True)
        )
        matrix = cls(features, dtypes, options.is_sparse, frame=True)
        return matrix if frame and options.array is None else matrix.as_array()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of one array that holds every column."""
        return np.result_type(*set(self.dtypes)) if self.dtypes else np.dtype(np.float64)

    @property
    def float_dtype(self) -> np.dtype[Any]:
        """The type in which scikit-learn computes on these columns."""
        return self.dtype if self.dtype in (np.float16, np.float32) else np.dtype(np.float64)

    def as_array(self) -> "Matrix":
        return replace(self, dtypes=(self.dtype,) * len(self.dtypes), frame=False)

    def then(self, *steps: Step) -> "Matrix":
        return replace(self, features=tuple(feature.then(*steps) for feature in self.features))

    def take(self, indices: Iterable[int]) -> "Matrix":
        """Some of the columns, as the input of one branch."""
        chosen = list(indices)
        features = tuple(self.features[index] for index in chosen)
        dtypes = tuple(self.dtypes[index] for index in chosen)
        return replace(self, features=features, dtypes=dtypes, unused=())

    def without(self, kept: Iterable[int]) -> tuple[Feature, ...]:
        """The unused features once only these columns are kept."""
        chosen = set(kept)
        return self.unused + tuple(f for at, f in enumerate(self.features) if at not in chosen)

    def becomes(self, features: Iterable[Feature], dtype: Any, *, sparse: bool) -> "Matrix":
        """A step's output, all of one type."""
        made = tuple(features)
        return Matrix(made, (np.dtype(dtype),) * len(made), sparse, self.unused)

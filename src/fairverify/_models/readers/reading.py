"""What every reader is given, and what it returns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._errors import InputError, Unreadable, listing
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.variables import Value
from fairverify._limits import MAX_COLUMNS
from fairverify._models.readers.features import HELD_AS_FLOAT32, Feature, Step
from fairverify._sources.source import Source
from fairverify._sources.tables.table import Table

# What XGBoost, LightGBM, CatBoost and interpret call the columns of an array.
_PLACEHOLDER = re.compile(r"(?:f|Column_|feature_(?=\d{4})|)(\d+)")
_BITS = np.array([0.0, 1.0])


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
    # Which rounds of an early-stopped booster are served: "best" or "all".
    rounds: str | None = None
    # False where only the rows' decisions are wanted, which an additive model gives sooner itself.
    reads_additive: bool = True
    # Names the inputs of a model that stores only how many it has.
    name_inputs: Callable[[int], Sequence[str]] = numbered_inputs
    source: Source = field(default_factory=Source)
    # Whether integers of 32 and 64 bits count as short types too, as for LightGBM.
    minds_whole_types: bool = False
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

    def has_column(self, name: str) -> bool:
        return self.source.find(name) is not None

    def is_float32(self, name: str) -> bool:
        """Whether the source holds an input as float32, in which scalers then compute."""
        return self.source.find_input(name) in self.source.float32_columns

    def short_type(self, name: str) -> str | None:
        """The type of an input held in 8 or 16 bits, which numpy promotes to less than float64."""
        dtype = getattr(self.own_column(name), "dtype", None) if self.minds_whole_types else None
        if isinstance(dtype, np.dtype) and dtype.kind in "iu":
            return str(dtype)
        kind = self.source.types.get(self.source.find_input(name) or "")
        return None if kind == "float32" else kind

    def share_among(self, name: str, known: Sequence[Value]) -> float | None:
        return self.source.share_among(self.source.find_input(name), known)

    def own_column(self, name: str) -> Any:
        """An input's first rows as a pandas series of the user's own type. None if unknown."""
        import pandas as pd

        from fairverify._models.frames import own_columns

        column = self.source.find_input(name)
        if column is None or not isinstance(self.source, Table):
            held = () if column is None else self.source.head_values(column)
            return pd.Series(held, dtype=object) if held else None
        return own_columns(self.source, {name: column})[name]

    def distinct_numbers(self, names: Sequence[str], most: int) -> dict[str, Floats]:
        """Every value that each input takes, sorted. They may number `most` in all."""
        source, columns = self.source, {name: self.source.find_input(name) for name in names}
        if not names:
            return {}
        if not isinstance(source, Table) or any(
            c and source.is_continuous(c) for c in columns.values()
        ):
            raise Unreadable(f"It is linear in {listing(names, 3)}, which can be any number here.")
        found = {name: np.empty(0) for name in names}
        held = {name: column for name, column in columns.items() if column is not None}
        for batch in source.batches([*{*held.values()}]) if held else ():
            found |= {name: np.union1d(found[name], batch.numbers(held[name])) for name in held}
            if sum(map(len, found.values())) > most:
                raise Unreadable(f"Its linear terms take over {most:,} values in {source.name}.")
        # An input that is no column is a dummy, and a dummy can be set though no row has it so.
        return {
            name: _BITS if np.isin(values, _BITS).all() else values[np.isfinite(values)]
            for name, values in found.items()
        }

    @property
    def array(self) -> Any:
        """The whole table, if it is one plain array or a sparse matrix."""
        return self.source.array if isinstance(self.source, Table) else None

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.array, "toarray")

    def own_categories(self, column: str) -> list[Any] | None:
        """In their order, if the column has the pandas `category` type."""
        series = self.own_column(column)
        return series.cat.categories.tolist() if hasattr(series, "cat") else None

    def served_rounds(
        self, best: int | None, stored: int, usual: str
    ) -> tuple[int, list[Assumption]]:
        """How many rounds decide, given the best one's index and the library's usual `rounds`."""
        if best is None or not 0 <= best < stored - 1:
            return stored, []
        counts = {"best": best + 1, "all": stored}
        if self.rounds:
            return counts[self.rounds], []
        words = {"best": f"its best {best + 1} rounds", "all": f"all its {stored} rounds"}
        (other,) = counts.keys() - {usual}
        alternative = Alternative(f"it is served with {words[other]}", {"rounds": other})
        what = f"The booster stopped early, and is taken to be served with {words[usual]}."
        settle = "--rounds best or --rounds all"
        return counts[usual], [Assumption("inputs", what, settle, alternatives=(alternative,))]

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
    return not all(match and int(match[1]) == at for at, match in enumerate(matches)) and any(names)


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


@dataclass(frozen=True, eq=False)
class Term:
    """One term of an additive model, as its library holds it."""

    # One for each bin, with an axis for each column that the term reads.
    scores: Floats
    # Of a linear model: its coefficients' positions, and for each bin what they multiply.
    positions: tuple[int, ...] = ()
    design: Floats = field(default_factory=lambda: np.empty((0, 0)))
    # For each column that it reads, every cell's index along that axis of `scores`.
    cells: Mapping[str, Ints] = field(default_factory=dict)
    # For each leaf among the nodes of its tree, a flat index into `scores`.
    bins: Ints = field(default_factory=lambda: np.empty(0, np.intp))


@dataclass(frozen=True, kw_only=True, eq=False)
class Remarks:
    """What a reader learns of a model beside its trees."""

    # Whether the library rewrote spaces in the inputs' names as underscores.
    spaces_as_underscores: bool = False
    # For inputs whose numbers the model takes as categories: the codes that it lists.
    known_codes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # False where the source keeps no class labels, so that 0 and 1 stand for them.
    stores_classes: bool = True
    # Whether neither the source nor the user says what meant missing: a marker, or sparse zeros.
    forgot_missing: bool = False
    # For each node of the first tree, the weight of the training rows that reached it, if stored.
    trained_weights: Floats | None = None
    guesses: Sequence[Assumption] = ()


@dataclass(frozen=True, eq=False)
class Reading(Remarks):
    model: Model
    # The estimator's input columns in order, including any that it drops unread.
    inputs: tuple[str, ...]
    # The live estimator, where one is at hand to compare with.
    estimator: Any = None
    # Of the model file, if it came from one.
    sha256: str | None = None
    # Set whenever `estimator` is.
    live: Live | None = None
    # Set if inputs are real numbers. Each cut is then the decimal that it prints as, but for
    # these, which were written with more digits than a float keeps. By input and cut.
    decimals: Mapping[tuple[str, float], Fraction] | None = None
    # Says which other release saved the model, if one did.
    release_notes: tuple[str, ...] = ()
    # Of an additive model: one for each tree.
    terms: tuple[Term, ...] = ()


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

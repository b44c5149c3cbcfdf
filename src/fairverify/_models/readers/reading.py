"""What every reader is given, and what it returns: a model that was read, or one to call."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from fairverify._assumptions import Alternative, Assumption
from fairverify._errors import InputError, listing
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.model import Model
from fairverify._ir.variables import Value
from fairverify._limits import MAX_COLUMNS
from fairverify._models.readers.features import HELD_AS_FLOAT32, Feature, Matrix
from fairverify._sources.names import Source
from fairverify._sources.tables.table import Table

# From a frame or an array of rows, and `ATTRIBUTE` if the model takes that, to an answer for each.
Call = Callable[..., Any]
# The argument in which fairlearn's models take each row's group.
ATTRIBUTE = "sensitive_features"
# What XGBoost, LightGBM, CatBoost and interpret call the columns of an array.
_PLACEHOLDER = re.compile(r"(?:f|Column_|feature_(?=\d{4})|)(\d+)")


def numbered_inputs(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]


def are_real(names: Sequence[str]) -> bool:
    """Whether stored names say more than each input's position."""
    matches = (_PLACEHOLDER.fullmatch(name) for name in names)
    return not all(match and int(match[1]) == at for at, match in enumerate(matches)) and any(names)


def checked_inputs(names: Sequence[str], count: int | None = None) -> tuple[str, ...]:
    """The names of a model's inputs, if they are distinct, within the limit, and that many."""
    count = len(names) if count is None else count
    if not 0 < count <= MAX_COLUMNS:
        raise InputError(f"The model has {count:,} inputs; the limit is 1 to {MAX_COLUMNS:,}.")
    if len(names) != count or not all(isinstance(name, str) for name in names):
        raise InputError(f"The model needs {count} input names as text, but has {listing(names)}.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"The model lists the input {listing(repeated)} twice. Rename one.")
    return tuple(map(str, names))


@dataclass(frozen=True)
class ReadOptions:
    """What the user stated about a model, and the source that it will be paired with."""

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
        names = stored or ()
        are_own = are_real(names) or (names and all(map(self.has_column, names)))
        if not are_own and 0 < count <= MAX_COLUMNS:
            names = self.name_inputs(count)
        return checked_inputs(names, count)

    def matrix(self, names: Sequence[str], *, frame: bool = True) -> Matrix:
        """The raw inputs, in the types that the source holds them in."""
        features, dtypes = [], []
        for name in names:
            is_narrow = self.source.find_input(name) in self.source.float32_columns
            features.append(Feature(name, (HELD_AS_FLOAT32,) if is_narrow else ()))
            dtypes.append(np.dtype("float32" if is_narrow else self.short_type(name) or "float64"))
        matrix = Matrix(tuple(features), tuple(dtypes), self.is_sparse, frame=True)
        return matrix if frame and self.array is None else matrix.as_array()

    def has_column(self, name: str) -> bool:
        return self.source.find(name) is not None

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
        from fairverify._models.frames import own_columns

        column = self.source.find_input(name)
        if column is None or not isinstance(self.source, Table):
            return None
        return own_columns(self.source, {name: column})[name]

    def own_categories(self, name: str) -> list[Any] | None:
        """An input's categories in their order, if it has the pandas `category` type."""
        series = self.own_column(name)
        return series.cat.categories.tolist() if hasattr(series, "cat") else None

    @property
    def array(self) -> Any:
        """The whole table, if it is one plain array or a sparse matrix."""
        return self.source.array if isinstance(self.source, Table) else None

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.array, "toarray")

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
        """Refuse `--missing`, which is for XGBoost alone."""
        if self.missing is not None:
            raise InputError(
                "--missing is only for an XGBoost model outside a pipeline, since others store "
                "how they treat missing values. Leave it out."
            )


@dataclass(eq=False)
class OpaqueModel:
    """A model as its own library runs it: how to ask it, and what it says of itself."""

    description: str
    # A class for each row, or a score.
    predict: Call
    # None where it does not say what its inputs are.
    inputs: tuple[str, ...] | None = None
    # What it calls those inputs in a frame, if it has names of its own for them.
    labels: Sequence[str] | None = None
    # Whether it was fitted on an array, and so gets one in place of a frame.
    takes_array: bool = False
    takes_attribute: bool = False
    # The library's object, or a copy that follows `--missing` and `--rounds`. None where our own
    # reading of a file is called, which takes any spelling of its values.
    source: Any = None
    # Empty where it lists none.
    classes: Sequence[Any] = ()
    # Each has a column for each class, or one for the second of two.
    probabilities: Call | None = None
    margins: Call | None = None
    # For a model that decides at random: its chance of giving each class.
    chances: Call | None = None
    # The inputs that it takes as categories, even if they are numbers, with any that it lists.
    categories: dict[str, Sequence[Any]] = field(default_factory=dict)
    # Those that must have the pandas `category` type, each with its categories' type or None.
    category_typed: dict[str, str | None] = field(default_factory=dict)
    # For some inputs, their middle and spread in training.
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)
    # Why it was not read as trees. None where that was not tried.
    reason: str | None = None
    # Of the model file, if it came from one.
    sha256: str | None = None
    # Which other release saved it or, for our own reading, what that assumed.
    notes: tuple[str, ...] = ()
    guesses: list[Assumption] = field(default_factory=list)
    # An XGBoost model of which neither its file nor the user says what means missing.
    without_marker: Any = None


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


@dataclass(kw_only=True, eq=False)
class Remarks:
    """What a reader learns of a model beside its trees."""

    # Whether the library rewrote spaces in the inputs' names as underscores.
    spaces_as_underscores: bool = False
    # For inputs whose numbers the model takes as categories: the codes that it lists.
    known_codes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # As in `OpaqueModel`.
    category_typed: dict[str, str | None] = field(default_factory=dict)
    # False where the source keeps no class labels, so that 0 and 1 stand for them.
    stores_classes: bool = True
    # Whether neither the source nor the user says what meant missing: a marker, or sparse zeros.
    forgot_missing: bool = False
    # For each node of the first tree, the weight of the training rows that reached it, if stored.
    trained_weights: Floats | None = None
    guesses: list[Assumption] = field(default_factory=list)


@dataclass(eq=False)
class Reading(Remarks):
    """A model in the IR, with what is needed to check it against its library."""

    model: Model
    # The estimator's input columns in order, including any that it drops unread.
    inputs: tuple[str, ...]
    # Everything that is computed from each input, which shows what the library accepts there.
    features: Mapping[str, Sequence[Feature]] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)
    # Set where an estimator is at hand to compare with.
    live: OpaqueModel | None = None
    # As `ReadOptions.short_type`, for the inputs of a pipeline, whose steps compute in those types.
    short_types: Mapping[str, str] = field(default_factory=dict)
    # Of the model file, if it came from one.
    sha256: str | None = None
    # Set if inputs are real numbers. Each cut is then the decimal that it prints as, but for
    # these, which were written with more digits than a float keeps. By input and cut.
    decimals: Mapping[tuple[str, float], Fraction] | None = None
    # Of an additive model: one for each tree.
    terms: tuple[Term, ...] = ()

    @property
    def estimator(self) -> Any:
        return self.live and self.live.source

"""A population file as a table of stand-in rows, so that a model is bound to it as to any other."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError
from fairverify._ir.arrays import Bools, Floats, Ints
from fairverify._ir.conditions import Formula, holds, named_columns
from fairverify._ir.declared import Bins, Extreme, Law, Points
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._sources.conditions import SourceScope
from fairverify._sources.tables.columns import Column
from fairverify._sources.tables.table import Batch, Coded, Table

# About the logarithm of the largest float.
LARGEST_LOG = 700
_DRAWS = 2_000


@dataclass(frozen=True, eq=False, repr=False)
class FileVariable:
    name: str
    # Conditions and operands refer to variables by their place in the file.
    cases: tuple[tuple[Formula, Law], ...]
    # The listed values in order, each under its point on the line.
    levels: dict[Fraction, Value]
    # Whether it can take values beyond those.
    is_continuous: bool
    may_be_missing: bool

    @cached_property
    def is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels.values())

    @cached_property
    def parents(self) -> list[int]:
        tested = [index for when, _ in self.cases for index in named_columns(when)]
        return sorted({*tested, *(index for _, law in self.cases for index in law.operands)})

    @cached_property
    def points(self) -> Floats:
        """Those of the levels, and then NaN for a missing value."""
        return np.array([*map(float, self.levels), math.nan])

    @property
    def possible(self) -> Ints:
        """The places of the levels that have some weight, or may have."""
        by_case = (
            law.possible if isinstance(law, Points) else self.levels for _, law in self.cases
        )
        weighed = set[Fraction | None]().union(*by_case)
        return np.flatnonzero([point in weighed for point in self.levels])

    @cached_property
    def edges(self) -> tuple[Fraction, ...]:
        """Between its bins, if all of its cases have the same."""
        distinct = {law.edges[1:-1] if isinstance(law, Bins) else () for _, law in self.cases}
        return distinct.pop() if len(distinct) == 1 else ()


@dataclass(frozen=True)
class Record:
    """What a file says of itself, above its variables. docs/reference/declared.md has the keys."""

    label: str | None = None
    hide_label: bool = False
    label_positive: Sequence[str] = ()
    sensitive: Sequence[str] | None = None
    unknown: Sequence[str] = ()
    counted: bool = False
    given: Sequence[str] = ()
    merged: Sequence[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)


class PopulationFile(Table):
    """Its rows are seeded draws, changed so that every listed value occurs. None is counted."""

    noun, has_rows = "variable", False

    def __init__(self, name: str, digest: str, names: Sequence[str], record: Record) -> None:
        self.name, self.columns, self.record, self._digest = name, (*names,), record, digest
        self.index_of = {name: index for index, name in enumerate(names)}
        # While the file is read, only the variables so far.
        self.variables: list[FileVariable] = []
        self.types = record.types
        self._draws: Draws | None = None

    def __getitem__(self, column: str) -> FileVariable:
        return self.variables[self.index_of[column]]

    def head(self) -> "Draws":
        self._draws = self._draws or Draws(self, every_value=True)
        return self._draws

    def sha256(self) -> str:
        return self._digest

    def place(self, row: int) -> str:
        return f"In {self.name}"

    def is_continuous(self, column: str) -> bool:
        return self[column].is_continuous

    def own_edges(self, column: str) -> tuple[float, ...]:
        return tuple(map(float, self[column].edges))

    @np.errstate(all="ignore")
    def column(self, name: str, cells: NDArray[Any]) -> Column:
        """As a model gets it, from a continuous variable's numbers or the places of levels."""
        written, dtype = self[name], self.record.types.get(name)
        if written.is_continuous:
            return cells.astype(dtype if dtype in ("float32", "float16") else np.float64)
        values = [*written.levels.values(), *[math.nan] * written.may_be_missing]
        if written.is_text or {*map(type, values)} == {bool, float}:
            return np.array(values, object).take(cells)
        numbers = np.array(values)
        # An edit may have brought numbers that the recorded type cannot hold.
        is_held = dtype and (dtype == "float32" or (numbers.astype(dtype) == numbers).all())
        return (numbers.astype(dtype) if is_held and numbers.dtype != bool else numbers).take(cells)

    def only_likely(self) -> "PopulationFile":
        """With rows that a model can be called on: no missing value, and none of weight 0."""
        other = PopulationFile(self.name, self._digest, self.columns, self.record)
        other.variables = self.variables
        other._draws = Draws(other, every_value=False)
        return other


class Draws(Batch):
    """Draws each variable when it is first asked for."""

    def __init__(self, file: PopulationFile, *, every_value: bool) -> None:
        size = _DRAWS + max(len(each.levels) for each in file.variables)
        super().__init__(file, 0, size, {})
        self._file, self._every_value = file, every_value
        self._points: list[Floats] = [np.zeros(size)] * len(file.variables)
        self._cells: dict[int, NDArray[Any]] = {}

    def cells(self, column: str) -> NDArray[Any]:
        """A continuous variable's numbers, or the places of another's levels."""
        variables, needed = self._file.variables, {self._file.index_of[column]}
        # Parents come earlier in the file, so one pass backwards finds all that it depends on.
        for index in reversed(range(max(needed) + 1)):
            if index in needed and index not in self._cells:
                needed.update(variables[index].parents)
        for index in sorted(needed - self._cells.keys()):
            self._draw(index, variables[index], np.random.default_rng(index))
        return self._cells[self._file.index_of[column]]

    def meet(self, condition: Formula) -> Bools:
        for index in named_columns(condition):
            self.cells(self._file.columns[index])
        return holds(condition, self._points)

    def stored(self, column: str) -> Column:
        return self._file.column(column, self.cells(column))

    def coded(self, column: str) -> Coded:
        written = self._file[column]
        if written.is_continuous:
            return super().coded(column)
        values = [*written.levels.values(), *[None] * written.may_be_missing]
        return Coded(self.cells(column).astype(np.intp), values)

    def _draw(self, index: int, written: FileVariable, chance: np.random.Generator) -> None:
        """Draws each row by its case, and then makes room for the values that did not come up."""
        points, waiting = np.empty(self.size), np.ones(self.size, np.bool_)
        for when, law in written.cases:
            if len(rows := np.flatnonzero(waiting & holds(when, self._points))):
                points[rows], waiting[rows] = self._from(law, rows, chance), False
        is_missing = np.isnan(points)
        if not self._every_value and not is_missing.all():
            points[is_missing] = np.resize(points[~is_missing], is_missing.sum())
        cells = written.points.searchsorted(points)
        is_listed = (written.points[cells] == points) | np.isnan(points)
        drawn = np.where(is_listed, cells, -1)
        wanted = np.arange(len(written.levels) + written.may_be_missing)
        absent = np.setdiff1d(wanted if self._every_value else written.possible, drawn)
        # Only rows that repeat a value are given another, so that none is lost.
        spare = np.delete(np.arange(self.size), np.unique(drawn, return_index=True)[1])
        cells[spare[: len(absent)]], points[spare[: len(absent)]] = absent, written.points[absent]
        self._points[index] = points
        self._cells[index] = points if written.is_continuous else cells

    def _from(self, law: Law, rows: Ints, chance: np.random.Generator) -> Floats:
        if isinstance(law, Extreme):
            return law.of([self._points[operand][rows] for operand in law.operands])
        if isinstance(law, Points | Bins):
            weights = np.array([*map(float, law.weights)])
            chosen = chance.choice(len(weights), len(rows), p=weights / weights.sum())
            if isinstance(law, Points):
                return np.array([law.points[place] for place in chosen.tolist()], np.float64)
            edges = np.array([*map(float, law.edges)])
            return chance.uniform(edges[chosen], edges[chosen + 1])
        spread = math.sqrt(min(law.variance, Fraction(10**300)))
        values = chance.normal(float(law.mean), spread, len(rows))
        return np.exp(np.minimum(values, LARGEST_LOG)) if law.is_log else values


class FileScope(SourceScope[PopulationFile]):
    """Conditions on a file name its variables, and compare them as real numbers."""

    is_real = True

    def index(self, column: str) -> int:
        if self.source.index_of[column] >= len(self.source.variables):
            raise InputError(
                f"it names {column!r}, which is not drawn before this variable. Variables are "
                "drawn in the order of the file."
            )
        return self.source.index_of[column]

    def variable(self, column: int) -> Variable:
        written = self.source.variables[column]
        levels = tuple(written.levels.values()) if written.is_text else None
        return Numeric(written.name, ()) if levels is None else Categorical(written.name, levels)

"""Any column of the table, a model input or not, as a variable with its cells and raw values.

Every value is a float. A category is its index in the variable, and NaN is missing.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from fairverify._binding.dataset import Dataset
from fairverify._binding.scan import first_numbers, read_numbers, scan
from fairverify._binding.variables import as_categories
from fairverify._errors import InputError
from fairverify._ir.arrays import FLOAT32_MAX, Bools, Floats, Ints
from fairverify._ir.conditions import as_decimal
from fairverify._ir.variables import (
    Categorical,
    CellSet,
    Numeric,
    Value,
    Variable,
    cell_flags,
    cell_set,
    value_text,
)
from fairverify._sources.tables.table import Coded, Table

_FEW_VALUES = 200


@dataclass(frozen=True, eq=False)
class Column:
    variable: Variable
    values: Floats
    # Whether its type allows only 0 and 1.
    is_flag: bool = False
    # Whether its values only stand in for a range, where there is no table.
    is_stand_in: bool = False

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def whole(self) -> bool:
        return isinstance(self.variable, Categorical) or self.variable.whole

    @property
    def is_continuous(self) -> bool:
        """Whether it is a number whose values are too many to name."""
        is_open = self.is_stand_in and not self.whole
        return isinstance(self.variable, Numeric) and (is_open or len(self.held) > _FEW_VALUES)

    @property
    def is_pointwise(self) -> bool:
        return isinstance(self.variable, Numeric) and self.variable.pointwise

    def with_cuts(self, cuts: Iterable[float]) -> "Column":
        if isinstance(self.variable, Categorical):
            return self
        finer = tuple(sorted({*self.variable.cuts, *filter(math.isfinite, cuts)}))
        if finer == self.variable.cuts:
            return self
        return replace(self, variable=replace(self.variable, cuts=finer))

    def as_flag(self) -> "Column":
        """The column held to 0 and 1, if it is a number and the table has no others."""
        present = self.values[~np.isnan(self.values)]
        is_binary = len(present) and ((present == 0) | (present == 1)).all()
        fits = isinstance(self.variable, Numeric) and is_binary
        return replace(self, is_flag=True) if fits else self

    def as_printed(self) -> "Column":
        """Float32 values as the decimals that they print as, unless that changes their cell."""
        distinct, back = np.unique(self.values, return_inverse=True)
        printed = distinct.astype(np.float32).astype(str).astype(np.float64)
        is_alike = self.cells_of(printed) == self.cells_of(distinct)
        is_alike &= (np.rint(distinct) != distinct) | (printed == distinct)
        return replace(self, values=np.where(is_alike, printed, distinct)[back])

    def cells_of(self, values: Floats) -> Ints:
        return self._scale.cells_of(values)

    @cached_property
    def cells(self) -> Ints:
        """The cell of each row of the table."""
        return self.cells_of(self.values)

    def within(self, cells: CellSet) -> Bools:
        """Whether each row of the table is in one of these cells."""
        inside: Bools = cell_flags(cells, self.variable.size)[self.cells]
        return inside

    @cached_property
    def ends(self) -> tuple[Floats, Floats]:
        """Each cell's least and greatest valid value. They cross where it has none."""
        if self.is_pointwise:
            points = np.full(self.variable.size, math.nan)
            points[self.cells_of(self.held)] = self.held
            return points, points
        if isinstance(self.variable, Categorical):
            least, most = 0.0, len(self.variable.categories) - 1.0
        elif self.is_flag:
            least, most = 0.0, 1.0
        else:
            most = sys.float_info.max if self.variable.takes_infinite else FLOAT32_MAX
            most = math.inf if np.isinf(self.values).any() else most
            least = -most
        cuts = np.array(self._scale.cuts)
        with np.errstate(over="ignore"):
            first = np.maximum([least, *np.nextafter(cuts, math.inf), math.nan], least)
        last = np.minimum([*cuts, most, math.nan], most)
        return (np.ceil(first), np.floor(last)) if self.whole else (first, last)

    @cached_property
    def is_valid(self) -> Bools:
        """Whether some valid input lies in each cell."""
        first, last = self.ends
        valid: Bools = (first <= last) & (self.cells_of(first) == np.arange(len(first)))
        valid[-1] = self.variable.takes_missing
        return valid

    @cached_property
    def valid(self) -> CellSet:
        return cell_set(self.is_valid)

    @cached_property
    def held(self) -> Floats:
        """The table's distinct values in order, without the missing one."""
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.values).any())

    def value_in(self, cell: int, near: float) -> float:
        """A value of the cell that is close to another, and short to write."""
        first, last = (float(end[cell]) for end in self.ends)
        if cell == self.variable.missing:
            return math.nan
        near = self.tidy(cell) if math.isnan(near) else near
        if first <= near <= last:
            return near
        edge, rounded = (first, math.ceil) if near < first else (last, math.floor)
        if math.isinf(edge) or self.whole:
            return edge + 0.0
        gap = abs(as_decimal(edge) - as_decimal(near))
        for digits in range(18):
            short = Fraction(rounded(as_decimal(edge) * 10**digits), 10**digits)
            if first <= float(short) <= last and 2 * abs(short - as_decimal(edge)) <= gap:
                return float(short)
        return edge

    def tidy(self, cell: int) -> float:
        """Give the table's greatest value in a cell, or else a short one next to the table's."""
        above = int(self.held.searchsorted(self.ends[1][cell], "right"))
        return self.value_in(cell, float(self.held[max(above - 1, 0)]) if len(self.held) else 0.0)

    def shown(self, value: float) -> Value | None:
        """The value as a user would write it. None is missing."""
        if math.isnan(value):
            return None
        if isinstance(self.variable, Categorical):
            return self.variable.categories[int(value)]
        return int(value) if self.whole and abs(value) < 2**53 else float(value)

    @cached_property
    def _scale(self) -> Numeric:
        if isinstance(self.variable, Numeric):
            return self.variable
        return Numeric(self.name, tuple(map(float, range(self.variable.unseen))))


def model_columns(dataset: Dataset) -> list[Column]:
    """A column for each of the bound model's variables, in their order."""
    problem, table, sources = dataset.problem, dataset.table, dataset.sources
    numeric = [each for each in problem.model.variables if isinstance(each, Numeric)]
    numbers = read_numbers(table, [sources[variable.name].column for variable in numeric])
    columns = []
    for variable, cells in zip(problem.model.variables, problem.cells, strict=True):
        if isinstance(variable, Categorical):
            columns.append(_with_unseen(dataset, variable, cells))
        else:
            name = sources[variable.name].column
            columns.append(_typed(Column(variable, numbers[name]), table, name))
    return columns


def table_columns(table: Table, names: Sequence[str], words: Sequence[str] = ()) -> list[Column]:
    """Columns with the types that their values show: numbers with no cuts, or sorted categories.

    `words` are texts such as NA that are categories here, though they often mean missing.
    """
    try:
        # Numbers are read far faster as such than as distinct values.
        numbers = read_numbers(table, [n for n in names if first_numbers(table, n) is not None])
    except InputError:
        numbers = {}
    others = [name for name in names if name not in numbers]
    coded = scan(table, [], others).coded if others else {}
    return [
        _of_numbers(table, name, numbers[name])
        if name in numbers
        else _of_codes(table, name, coded[name], words)
        for name in names
    ]


def _of_numbers(table: Table, name: str, values: Floats) -> Column:
    gaps = np.isnan(values)
    whole = bool(((np.rint(values) == values) | gaps).all())
    variable = Numeric(name, (), takes_missing=bool(gaps.any()), takes_infinite=True, whole=whole)
    return _typed(Column(variable, values), table, name)


def _of_codes(table: Table, name: str, coded: Coded, words: Sequence[str]) -> Column:
    numbers = [table.spelling.number(value) for value in coded.values]
    if None not in numbers:
        return _of_numbers(table, name, np.array(numbers, np.float64)[coded.codes])
    texts = [
        value_text(value)
        if value is not None and (value in words or table.spelling.is_answer(value))
        else None
        for value in coded.values
    ]
    levels = {text: at for at, text in enumerate(sorted(set(filter(None, texts))))}
    distinct = np.array([levels[text] if text else math.nan for text in texts], np.float64)
    return Column(Categorical(name, tuple(levels), None in texts), distinct[coded.codes])


def _typed(column: Column, table: Table, name: str) -> Column:
    """A column of numbers, held to 0 and 1 if the table's column `name` has truth values."""
    if (flag := column.as_flag()).is_flag:
        written = {str(value).strip().lower() for value in table.head_values(name)}
        return flag if written & {"true", "false"} else column
    return column


def _with_unseen(dataset: Dataset, variable: Categorical, cells: Ints) -> Column:
    """The model's categories, followed by any others that the table holds."""
    values = np.where(cells == variable.missing, math.nan, cells)
    levels = {level: at for at, level in enumerate(variable.categories)}
    if (cells == variable.unseen).any():
        table, name = dataset.table, dataset.sources[variable.name].column
        coded = scan(table, [], [name]).coded[name]
        written = as_categories(variable, coded.values, table.spelling)
        of_value = np.array([levels.setdefault(v, len(levels)) if v == v else v for v in written])
        values = np.where(cells == variable.unseen, of_value[coded.codes], values)
    return Column(replace(variable, categories=tuple(levels), takes_unseen=False), values)

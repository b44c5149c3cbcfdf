"""The valid inputs of a pair: the columns that they range over, and each attribute's settings.

The columns are the model's variables, and then any others that the question names.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeGuard

import numpy as np

from fairverify._binding.columns import Column, model_columns, table_columns
from fairverify._binding.dataset import Dataset
from fairverify._binding.groups import SensitiveSpec
from fairverify._binding.variables import DROPPED_LEVEL, moved
from fairverify._errors import InputError, suggestion
from fairverify._ir.arrays import Bools, CellColumns, Floats, Ints
from fairverify._ir.conditions import Among, Formula, atoms, named_columns
from fairverify._ir.model import CalledModel, Model
from fairverify._ir.problem import UNKNOWN, Attribute
from fairverify._ir.variables import (
    Categorical,
    Numeric,
    Value,
    Variable,
    cell_flags,
    describe,
    value_text,
)
from fairverify._sources.conditions import SourceScope
from fairverify._sources.names import folded, prefixes
from fairverify._sources.tables.opening import AnyInputs
from fairverify._sources.tables.table import Table
from fairverify._sources.tables.values import Spelling

UNKNOWN_GROUP = "(unknown)"
# The group of a setting that no pair enters or leaves: a missing value that only the model allows.
KEPT = -1
_MOST_CODES = 10


class InputSpace(SourceScope[Table]):
    """Grows and is cut finer while a question is put together."""

    def __init__(self, dataset: Dataset, dropped: Sequence[str] = ()) -> None:
        """`dropped` names the one-hot blocks that can be all zeros, though no row is."""
        super().__init__(dataset.table)
        self.dataset, self.table = dataset, dataset.table
        self.columns = model_columns(dataset)
        if not self.table.has_rows:
            self.columns = [replace(column, is_stand_in=True) for column in self.columns]
        for name in dropped:
            self._add_dropped_level(name)
        self._index = {column.name: index for index, column in enumerate(self.columns)}
        # The 0/1 columns that stand for one cell of a categorical column.
        self._dummies: dict[str, tuple[int, int]] = {}
        blocks = {block.name: block.columns for block in dataset.blocks}
        for index, variable in enumerate(column.variable for column in self.columns):
            if isinstance(variable, Numeric) or not variable.indicators:
                self._index.setdefault(dataset.sources[variable.name].column, index)
                continue
            for names in (variable.indicators, blocks.get(variable.name.removesuffix("_*"), ())):
                self._dummies |= {name: (index, cell) for cell, name in enumerate(names) if name}

    def add(self, column: Column) -> int:
        self._index.setdefault(column.name, len(self.columns))
        self.columns.append(column)
        return len(self.columns) - 1

    def restate(self, index: int, **changes: Any) -> None:
        """Change what a column's variable admits."""
        column = self.columns[index]
        self.columns[index] = replace(column, variable=replace(column.variable, **changes))

    def fit(self, condition: Formula, sensitive: Collection[int] = ()) -> None:
        """Cut the columns so that their cells settle each of a condition's tests on one column."""
        model = self.dataset.problem.model
        named = named_columns(condition).difference(sensitive)
        for dummy in (self.columns[index] for index in model.tested if named):
            text, _ = self._as_dummy(dummy) or (-1, None)
            if text in named and text >= len(model.variables):
                raise InputError(
                    f"--assume names {self.columns[text].name!r}, but the model reads its dummy "
                    f"instead. Write the assumption on that, as in `{dummy.name}` >= 1."
                )
        for index in named:
            column = self.columns[index]
            is_float32 = self.table.find(column.name) in self.table.float32_columns
            if is_float32 and isinstance(column.variable, Numeric):
                self.columns[index] = column.as_printed()
        for atom in atoms(condition):
            if isinstance(atom, Among):
                self.columns[atom.column] = self.columns[atom.column].with_cuts(atom.cuts)

    def main_column(self, attribute: Attribute, request: SensitiveSpec) -> int:
        """Find the column that is the attribute itself, or add it if the model lacks it."""
        problem = self.dataset.problem
        for index in attribute.variables:
            variable = problem.model.variables[index]
            if request.column is None:
                is_block = getattr(variable, "categories", None) == attribute.values
                if is_block and np.array_equal(problem.cells[index], attribute.codes):
                    return index
            dummies = getattr(variable, "indicators", ())
            sources = [self.dataset.sources[name] for name in dummies or [variable.name] if name]
            is_whole = not dummies
            if all(s.column == request.column and (s.level is None) == is_whole for s in sources):
                return index
        if request.column is not None:
            return self.index(request.column)
        unknown = attribute.codes == UNKNOWN
        variable = Categorical(attribute.name, attribute.values, bool(unknown.any()))
        return self.add(Column(variable, np.where(unknown, math.nan, attribute.codes)))

    def cut_groups(self, main: int, request: SensitiveSpec, *, is_linked: bool) -> None:
        """Cut an attribute's column between its bands, and at the table's values that matter."""
        column = self.columns[main]
        is_exact = is_linked and not request.edges and not column.is_continuous
        held = column.held[:-1]
        if is_exact or _is_coded(column, request):
            held = np.append(column.held, np.nextafter(column.held, -math.inf))
        elif request.edges and not is_linked:
            held = held[:0]
        elif column.is_continuous:
            # Its groups are the ranges that the model tells apart, and there must be two.
            is_cut = column.is_stand_in and column.variable.size > 2
            held = held[:0] if is_cut else held[len(held) // 2 :][:1]
        self.columns[main] = column.with_cuts([*request.bands.cuts, *held.tolist()])

    def find(self, name: str) -> tuple[int, int | None] | None:
        in_table = self.table.find(name) if name not in self._index else None
        for spelling in filter(None, (name, in_table)):
            if spelling in self._index:
                return self._index[spelling], None
            if spelling in self._dummies:
                return self._dummies[spelling]
        if in_table is None:
            alike = (index for known, index in self._index.items() if folded(known) == folded(name))
            return next(((index, None) for index in alike), None)
        (column,) = table_columns(self.table, [in_table])
        return self._as_dummy(column) or (self.add(column), None)

    def index(self, column: str) -> int:
        return self.add(table_columns(self.table, [column])[0])

    def variable(self, column: int) -> Variable:
        return self.columns[column].variable

    def category(self, text: str, levels: Sequence[Value]) -> int | None:
        spellings = [text]
        if self.dataset.reading.spaces_as_underscores:
            # LightGBM rewrites the names of dummies, from which the levels are taken.
            spellings.append(text.replace(" ", "_"))
        matches = self.table.spelling.match(spellings, levels)
        return next((cell for cell in matches if cell is not None), None)

    def model(self) -> Model:
        """Restate the model, with one variable for each column as it now stands."""
        model, moves = self.dataset.problem.model, {}
        for index, variable in enumerate(model.variables):
            if variable.size != self.variable(index).size:
                moves[index] = index, self.model_cells(index)
        if isinstance(model, CalledModel) and (call := model.call):
            model = replace(model, call=lambda cells: call(self.bound_cells(cells)))
        return moved(model, [column.variable for column in self.columns], moves)

    def bound_cells(self, cells: CellColumns) -> list[Ints]:
        """Turn rows of this space's cells into those of the bound model's variables."""
        count = len(self.dataset.problem.model.variables)
        return [self.model_cells(index).take(cells[index]) for index in range(count)]

    def model_cells(self, index: int) -> Ints:
        """Give for each cell of a column the cell of the bound model's variable."""
        old, new = self.dataset.problem.model.variables[index], self.columns[index].variable
        if isinstance(old, Numeric) and isinstance(new, Numeric):
            return old.cells_of(new.representatives())
        return np.array([*np.minimum(np.arange(new.size - 1), old.size - 2), old.missing])

    def _as_dummy(self, dummy: Column) -> tuple[int, int] | None:
        """Read a column such as `sex_Male` as a cell of `sex`, if the rows bear that out."""
        for prefix, level in prefixes(dummy.name):
            if (index := self._index.get(prefix)) is None:
                continue
            column = self.columns[index]
            if isinstance(column.variable, Categorical) and level in column.variable.categories:
                cell = column.variable.categories.index(level)
                if np.array_equal(dummy.values == 1, column.cells == cell):
                    return index, cell
        return None

    def _add_dropped_level(self, name: str) -> None:
        names = [
            column.name for column in self.columns if getattr(column.variable, "indicators", ())
        ]
        if folded(name) not in map(folded, names):
            hint = suggestion(name, names) if names else "The model reads none, so leave it out."
            raise InputError(f"--dropped-level {name!r} is not a one-hot block. {hint}")
        for index, block in enumerate(column.variable for column in self.columns):
            if folded(block.name) == folded(name) and lacks_zeros(block):
                indicators = (*block.indicators[:-1], None, block.indicators[-1])
                self.restate(
                    index, categories=(*block.categories, DROPPED_LEVEL), indicators=indicators
                )


def lacks_zeros(variable: Variable) -> TypeGuard[Categorical]:
    """Whether the model reads it as dummies, and each of its values sets one."""
    if isinstance(variable, Numeric) or not variable.indicators:
        return False
    is_zero_if_missing = variable.takes_missing and variable.indicators[-1] is None
    return None not in variable.indicators[: variable.unseen] and not is_zero_if_missing


@dataclass(frozen=True, eq=False)
class CellSettings:
    """What a sensitive attribute can be set to: one cell of each column that holds it."""

    name: str
    # The attribute's own column, and then any that restate it.
    columns: tuple[int, ...]
    # The names of its groups. A band is one group of several settings.
    names: tuple[str, ...]
    # By setting: an index into `names`, or KEPT.
    groups: Ints
    # By setting and column: the cell, and a value in it.
    cells: Ints
    values: Floats
    # Whether the attribute is a number that stands for categories.
    is_coded: bool
    is_banded: bool

    def box(self, chosen: Bools | slice = slice(None)) -> dict[int, int]:
        """Collect the cells that some of the settings, or all of them, take in each column."""
        taken = zip(self.columns, self.cells[chosen].T.tolist(), strict=True)
        return {index: sum(1 << cell for cell in set(cells)) for index, cells in taken}

    def settings_of(self, cells: CellColumns) -> Ints:
        """Find each row's setting, or -1 if its cells form none."""
        return first_match(list(self.cells.T), [cells[index] for index in self.columns])


def distinct_rows(columns: CellColumns) -> tuple[Ints, Ints]:
    """Number the combinations of codes in order. Gives the first row of each, and each row's."""
    numbers = np.zeros(len(columns[0]), np.int64)
    # Rows are renumbered after each column, so that no number of columns overflows.
    for column in columns:
        joined = numbers * (int(column.max()) - int(column.min()) + 1) + column
        _, first, numbers = np.unique(joined, return_index=True, return_inverse=True)
    return first, numbers


def first_match(known: CellColumns, wanted: CellColumns) -> Ints:
    """Find for each wanted row the first known row with the same codes, or -1."""
    first, numbers = distinct_rows([*map(np.append, known, wanted)])
    return np.where(first < len(known[0]), first, -1)[numbers[len(known[0]) :]]


def _is_coded(column: Column, request: SensitiveSpec) -> bool:
    """Whether a number is a code for a category, as 0 and 1 are, and as -1 then is not."""
    held = column.held
    is_short = column.whole and not request.edges and 0 < len(held) <= _MOST_CODES
    return is_short and held[0] in (0, 1) and bool(held[-1] - held[0] < len(held))


def cell_settings(
    attribute: Attribute, request: SensitiveSpec, main: int, space: InputSpace, model: Model
) -> CellSettings:
    """List each valid cell of the `main` column, with the cells that go with it in the others."""
    column = space.columns[main]
    others = [index for index in attribute.variables if index != main]
    codes = np.full(column.variable.size, UNKNOWN)
    np.maximum.at(codes, column.cells, attribute.codes)
    named: dict[tuple[int, ...], str | None] = {}
    coded = isinstance(column.variable, Numeric) and _is_coded(column, request)
    for cell in np.flatnonzero(_code_cells(main, space) if coded else column.is_valid).tolist():
        is_kept = cell == column.variable.missing and not _knows_missing(column, main, model)
        name = None if is_kept else _group_name(attribute, request, column, cell, int(codes[cell]))
        code = attribute.values.index(name) if others and name in attribute.values else None
        options = [_allowed(attribute, code, index, space) for index in others]
        for cells in itertools.product(*(np.flatnonzero(flags).tolist() for flags in options)):
            named[cell, *cells] = name
    indices = (main, *others)
    columns = [space.columns[index] for index in indices]
    if others:
        _add_strays(named, columns)
    present = dict.fromkeys(name for name in named.values() if name is not None)
    ordered = present if isinstance(column.variable, Numeric) else (*attribute.values, *present)
    position = {n: code for code, n in enumerate(dict.fromkeys(n for n in ordered if n in present))}
    return CellSettings(
        attribute.name,
        indices,
        tuple(position),
        np.array([KEPT if name is None else position[name] for name in named.values()]),
        np.array(list(named)),
        np.array([[*map(Column.tidy, columns, cells)] for cells in named]),
        is_coded=coded,
        is_banded=bool(request.edges),
    )


def _code_cells(index: int, space: InputSpace) -> Bools:
    """Mark the cells of the table's codes, and of numbers that the model treats unlike those."""
    column = space.columns[index]
    held, coarse = column.cells_of(column.held), np.zeros(column.variable.size, np.intp)
    if index < len(space.dataset.problem.model.variables):
        coarse[:] = space.model_cells(index)
    wanted = ~np.isin(coarse, coarse[held])
    if (codes := space.dataset.reading.known_codes.get(column.name)) is not None:
        # Any other number takes the model's route for rare and unseen categories.
        trained = coarse[column.cells_of(np.array(codes, np.float64))]
        wanted &= np.isin(coarse, trained)
    wanted[held] = wanted[-1] = True
    return wanted & column.is_valid


def _group_name(
    attribute: Attribute, request: SensitiveSpec, column: Column, cell: int, code: int
) -> str:
    value = column.shown(column.tidy(cell))
    if request.edges:
        number = Spelling().number(value)
        if number is None or math.isnan(number):
            return UNKNOWN_GROUP if code == UNKNOWN else attribute.values[code]
        return attribute.values[bisect_left(request.bands.cuts, number)]
    if column.is_continuous and value is not None:
        return describe(column.variable, 1 << cell)
    if code != UNKNOWN:
        return attribute.values[code]
    return UNKNOWN_GROUP if value is None else value_text(value)


def _knows_missing(column: Column, index: int, model: Model) -> bool:
    """Whether the table holds a missing value here, or the model tests for one."""
    missing = 1 << column.variable.missing
    return column.has_gaps or any(
        split.left & column.valid in (missing, column.valid ^ missing)
        for split in model.splits
        if split.variable == index
    )


def _allowed(attribute: Attribute, code: int | None, index: int, space: InputSpace) -> Bools:
    """Mark the cells that go with a group in a column that restates the attribute."""
    valid = space.columns[index].is_valid.copy()
    # With no table the rows are made up, and do not show which values go together.
    if code is None or isinstance(space.table, AnyInputs):
        valid[-1] = False
        return valid
    size = space.dataset.problem.model.variables[index].size
    return valid & cell_flags(attribute.boxes[code][index], size)[space.model_cells(index)]


def _add_strays(named: dict[tuple[int, ...], str | None], columns: Sequence[Column]) -> None:
    """Add what rows of unknown group hold, and restated values that go with no group."""
    for row in distinct_rows([column.cells for column in columns])[0]:
        named.setdefault(tuple(int(column.cells[row]) for column in columns), UNKNOWN_GROUP)
    for place, column in enumerate(columns[1:], 1):
        taken = {cells[place] for cells, name in named.items() if name is not None}
        for cell in sorted(set(np.flatnonzero(column.is_valid[:-1]).tolist()) - taken):
            name = value_text(column.shown(column.tidy(cell)) or 0)
            for cells in list(named):
                named.setdefault((*cells[:place], cell, *cells[place + 1 :]), name)

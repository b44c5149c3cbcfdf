"""The columns that inputs range over: the model's variables, then any others that are named."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from fairverify._binding.columns import Column, model_columns, table_columns
from fairverify._binding.dataset import Dataset
from fairverify._binding.variables import DROPPED_LEVEL
from fairverify._errors import InputError, suggestion
from fairverify._ir.arrays import CellColumns, Ints
from fairverify._ir.cells import cell_flags, cell_set
from fairverify._ir.conditions import Among, Formula, atoms, named_columns
from fairverify._ir.model import CalledModel, Model, Split
from fairverify._ir.variables import Categorical, Numeric, Value, Variable
from fairverify._sources.conditions import SourceScope
from fairverify._sources.names import folded, prefixes
from fairverify._sources.tables.table import Table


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
        model, splits = self.dataset.problem.model, []
        old_cells = [*map(self.model_cells, range(len(model.variables)))]
        for split in model.splits:
            size, cells = model.variables[split.variable].size, old_cells[split.variable]
            if len(cells) != size:
                split = Split(split.variable, cell_set(cell_flags(split.left, size)[cells]))
            splits.append(split)
        if isinstance(model, CalledModel) and (call := model.call):
            model = replace(model, call=lambda cells: call(self.bound_cells(cells)))
        variables = tuple(column.variable for column in self.columns)
        return replace(model, variables=variables, splits=tuple(splits))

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

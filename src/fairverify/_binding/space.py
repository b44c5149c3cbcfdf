"""The columns that inputs range over: the model's variables, then any others that are named."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairverify._binding.columns import Column, model_columns, table_columns
from fairverify._binding.dataset import Dataset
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

    def __init__(self, dataset: Dataset, variables: Sequence[Variable] = ()) -> None:
        """`variables` stand in for the model's own, and may have more categories."""
        super().__init__(dataset.table)
        self.dataset, self.table = dataset, dataset.table
        bound = dataset.problem.model.variables
        variables = variables or bound
        self.columns = [
            column if variable is own else replace(column, variable=variable)
            for column, own, variable in zip(model_columns(dataset), bound, variables, strict=True)
        ]
        if not self.table.has_rows:
            self.columns = [replace(column, is_stand_in=True) for column in self.columns]
        self._index = {column.name: at for at, column in enumerate(self.columns)}
        # The 0/1 columns that stand for one cell of a categorical column.
        self.dummies: dict[str, tuple[int, int]] = {}
        blocks = {block.name: block.columns for block in dataset.schema.blocks}
        for at, variable in enumerate(variables):
            if isinstance(variable, Numeric) or not variable.indicators:
                self._index.setdefault(dataset.schema.sources[variable.name].column, at)
                continue
            for names in (variable.indicators, blocks.get(variable.name.removesuffix("_*"), ())):
                self.dummies |= {name: (at, cell) for cell, name in enumerate(names) if name}

    def add(self, column: Column) -> int:
        self._index.setdefault(column.name, len(self.columns))
        self.columns.append(column)
        return len(self.columns) - 1

    def cut(self, index: int, cuts: Sequence[float]) -> None:
        self.columns[index] = self.columns[index].with_cuts(cuts)

    def restate(self, index: int, **changes: Any) -> None:
        """Change what a column's variable admits."""
        column = self.columns[index]
        self.columns[index] = replace(column, variable=replace(column.variable, **changes))

    def is_float32(self, index: int) -> bool:
        column = self.columns[index]
        in_table = self.table.find(column.name)
        return isinstance(column.variable, Numeric) and in_table in self.table.float32_columns

    def find(self, name: str) -> tuple[int, int | None] | None:
        in_table = self.table.find(name) if name not in self._index else None
        for spelling in filter(None, (name, in_table)):
            if spelling in self._index:
                return self._index[spelling], None
            if spelling in self.dummies:
                return self.dummies[spelling]
        for known, index in self._index.items():
            if in_table is None and folded(known) == folded(name):
                return index, None
        if in_table is None:
            return None
        return self._dummy_beside(in_table) or (self.index(in_table), None)

    def index(self, column: str) -> int:
        return self.add(self.read(column))

    def variable(self, column: int) -> Variable:
        return self.columns[column].variable

    def category(self, text: str, levels: Sequence[Value]) -> int | None:
        spellings = [text]
        if self.dataset.reading.spaces_as_underscores:
            # LightGBM rewrites the names of dummies, from which the levels are taken.
            spellings.append(text.replace(" ", "_"))
        matches = self.table.spelling.match(spellings, levels)
        return next((at for at in matches if at is not None), None)

    def read(self, name: str) -> Column:
        return table_columns(self.table, [name])[0]

    def model(self) -> Model:
        """The model, with one variable for each column as it now stands."""
        model = self.dataset.problem.model
        old_cells = {
            at: cells
            for at, old in enumerate(model.variables)
            if (cells := self.model_cells(at)).size != old.size
        }

        def restated(split: Split) -> Split:
            if split.variable not in old_cells:
                return split
            flags = cell_flags(split.left, model.variables[split.variable].size)
            return Split(split.variable, cell_set(flags[old_cells[split.variable]]))

        variables = tuple(column.variable for column in self.columns)
        if isinstance(model, CalledModel) and (call := model.call):
            model = replace(model, call=lambda cells: call(self.bound_cells(cells)))
        return replace(model, variables=variables, splits=tuple(map(restated, model.splits)))

    def bound_cells(self, cells: CellColumns) -> list[Ints]:
        """Rows of this space's cells, in those of the bound model's variables."""
        count = len(self.dataset.problem.model.variables)
        return [self.model_cells(at).take(cells[at]) for at in range(count)]

    def model_cells(self, index: int) -> Ints:
        """For each cell of a column, the cell of the bound model's variable."""
        old, new = self.dataset.problem.model.variables[index], self.columns[index].variable
        if isinstance(old, Numeric) and isinstance(new, Numeric):
            return old.cells_of(new.representatives())
        return np.array([*np.minimum(np.arange(new.size - 1), old.size - 2), old.missing])

    def _dummy_beside(self, name: str) -> tuple[int, int] | None:
        """A table column such as `sex_Male` that the model does not read, as a cell of `sex`."""
        for prefix, level in prefixes(name):
            if (index := self._index.get(prefix)) is None:
                continue
            column = self.columns[index]
            if isinstance(column.variable, Categorical) and level in column.variable.categories:
                cell = column.variable.categories.index(level)
                if np.array_equal(self.read(name).values == 1, column.cells == cell):
                    return index, cell
        return None


def fit_space(space: InputSpace, condition: Formula, kept: Collection[int] = ()) -> None:
    """Cut the columns so that their cells settle each test on one column.

    Float32 columns are compared as they print, but for those in `kept`, whose values must stay.
    """
    for index in filter(space.is_float32, named_columns(condition).difference(kept)):
        space.columns[index] = space.columns[index].as_printed()
    for atom in atoms(condition):
        if isinstance(atom, Among):
            space.cut(atom.column, atom.cuts)

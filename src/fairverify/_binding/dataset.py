"""The table's rows as the estimator takes them, for calling it and for showing witnesses."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fairverify._binding.categories import value_cells
from fairverify._binding.schema import ColumnRef, ReadingNotes, Schema
from fairverify._ir.declared import DeclaredProblem
from fairverify._ir.model import Model
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Categorical, Numeric, Variable
from fairverify._models.readers.live import ReadingCheck
from fairverify._models.readers.reading import Reading, ReadOptions
from fairverify._options import Options
from fairverify._sources.tables.table import Batch, Table

if TYPE_CHECKING:
    from fairverify._binding.called import Caller

# By input name: floats for a numeric input, objects for a categorical one. NaN is missing.
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Inputs:
    """Binding keeps only cells, so raw values are read again when they are wanted."""

    read_model: Model
    sources: Mapping[str, ColumnRef]
    problem: Problem
    table: Table

    def head(self, most: int) -> Columns:
        """The first rows, without another pass over the table."""
        return {name: values[:most] for name, values in self._of(self.table.head()).items()}

    def all(self) -> Columns:
        columns = list(dict.fromkeys(source.column for source in self.sources.values()))
        parts = [self._of(batch) for batch in self.table.batches(columns)]
        return {name: np.concatenate([part[name] for part in parts]) for name in self.sources}

    def _of(self, batch: Batch) -> Columns:
        columns: Columns = {}
        for variable, cells in zip(self.problem.model.variables, self.problem.cells, strict=True):
            # A dummy made from a raw column has no column of its own.
            indicators = variable.indicators if isinstance(variable, Categorical) else ()
            for cell, name in enumerate(indicators):
                if name is not None and self.sources[name].level is not None:
                    ones = cells[batch.start : batch.start + batch.size] == cell
                    columns[name] = ones.astype(np.float64)
        return {
            variable.name: columns[variable.name]
            if variable.name in columns
            else self._column(batch, variable)
            for variable in self.read_model.variables
        }

    def _column(self, batch: Batch, variable: Variable) -> NDArray[Any]:
        column = self.sources[variable.name].column
        if isinstance(variable, Numeric):
            return batch.numbers(column)
        coded, spelling = batch.coded(column), self.table.spelling
        has_numbers = not any(isinstance(category, str) for category in variable.categories)
        values: list[Any] = []
        cells = value_cells(variable, coded.values, spelling)
        for value, cell in zip(coded.values, cells, strict=True):
            if cell == variable.unseen:
                number = spelling.number(value) if has_numbers else None
                values.append(value if number is None else number)
            else:
                values.append(math.nan if cell == variable.missing else variable.categories[cell])
        return np.array(values, object).take(coded.codes)


@dataclass(frozen=True, eq=False)
class Dataset:
    problem: Problem
    # The model as it was read, before its inputs were merged into the table's variables.
    reading: Reading
    # The files' names without their folders, if they came from files.
    model_name: str | None
    table_name: str | None
    table: Table
    schema: Schema
    # The rows as the estimator takes them.
    inputs: Inputs
    label: str | None
    label_positive: str | None
    weight: str | None
    threshold: float | None
    findings: ReadingNotes
    # Asks the model's library for each row's score, if it has one.
    scores: Callable[[], NDArray[Any] | None]
    # What the model was read with, for reading a changed copy of it.
    read_options: ReadOptions
    # The same load under other options.
    again: Callable[[Options], "Dataset"]
    # None where there is no live estimator to compare with.
    reading_check: ReadingCheck | None = None
    # Set for a model that is called. `reading` then holds only its outline.
    called: "Caller | None" = None
    # Set for the rates of a population file. `problem` then counts nobody, as its rows stand in.
    declared: DeclaredProblem | None = None
    # Columns that were read as numbers on the way.
    numbers: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def why_called(self) -> str | None:
        return self.called.model.reason if self.called else None

    @property
    def in_memory(self) -> bool:
        """Whether the table is a frame or an array rather than a file."""
        return self.table.original(0) is not None

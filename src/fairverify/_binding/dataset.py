"""A model that is bound to a source, with what was guessed or noticed on the way."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fairverify._assumptions import Assumption, Topic
from fairverify._binding.variables import as_categories
from fairverify._ir.arrays import Bools
from fairverify._ir.declared import DeclaredProblem
from fairverify._ir.problem import Problem
from fairverify._ir.variables import Numeric
from fairverify._models.readers.reading import Reading
from fairverify._options import Options
from fairverify._sources.tables.table import Batch, Table

if TYPE_CHECKING:
    from fairverify._binding.called import Caller

# By input name: floats for a numeric input, objects for a categorical one. NaN is missing.
Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ColumnRef:
    """Where a model input comes from: a column, or one level of it as a 0/1 dummy."""

    column: str
    level: str | None = None


@dataclass(frozen=True)
class FoundBlock:
    """A set of 0/1 columns that was read as one categorical variable."""

    name: str
    columns: tuple[str, ...]
    # Whether some rows have no 1, which is read as one more level.
    dropped_level: bool


@dataclass(frozen=True)
class Certified:
    """The guesses that a certificate was made with. `check` repeats them, and refuses none."""

    ties: Mapping[str, Sequence[str]]
    # Certificates without stored ties took the second class unless --positive was given.
    infers_class: bool


@dataclass(frozen=True)
class UnseenValue:
    """A value in the table that is not among the model's categories."""

    column: str
    value: str
    rows: int
    # A known category that differs only by case, spaces or Unicode form.
    resembles: str | None


class Note(str):
    """Something that a report mentions."""


class Caution(str):
    """A note that points to a likely mistake, and is shown as a warning."""


Finding = Note | Caution | Assumption | UnseenValue


@dataclass
class ReadingNotes:
    """The findings about a model and a source, by kind."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    guesses: list[Assumption] = field(default_factory=list)
    unseen: list[UnseenValue] = field(default_factory=list)
    # The columns that were taken in order for a model without names.
    by_position: list[str] = field(default_factory=list)
    # By attribute: the rows that have no value, and those together with what `--unknown` names.
    empty: dict[str, Bools] = field(default_factory=dict)
    blanks: dict[str, Bools] = field(default_factory=dict)

    def add(self, found: Iterable[Finding]) -> None:
        lists: dict[type, list[Any]] = {
            Note: self.notes,
            Caution: self.warnings,
            Assumption: self.guesses,
            UnseenValue: self.unseen,
        }
        for finding in found:
            lists[type(finding)].append(finding)

    def copy(self) -> "ReadingNotes":
        return ReadingNotes(*map(copy, vars(self).values()))

    def about(self, topics: Collection[Topic]) -> list[Assumption]:
        return [guess for guess in self.guesses if guess.topic in topics]

    def doubts(self, topics: Collection[Topic]) -> list[str]:
        return [guess.doubt for guess in self.about(topics) if guess.doubt]


def _not_loaded(options: Options) -> "Dataset":
    raise NotImplementedError("Only a dataset that `load` returned can be loaded again.")


@dataclass(frozen=True)
class ReadingCheck:
    """How many table rows and made-up probes the estimator and the reading agreed on."""

    rows: int
    probes: int
    # Why `predict` could not be given the user's own values, if it could not.
    objection: str | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    problem: Problem
    # The model as it was read, before its inputs were merged into the table's variables.
    reading: Reading
    table: Table
    # By input of the model as it was read.
    sources: Mapping[str, ColumnRef]
    blocks: tuple[FoundBlock, ...]
    # For each attribute, the other variables that restate it.
    ties: Mapping[str, tuple[str, ...]]
    findings: ReadingNotes
    label: str | None
    label_positive: str | None
    weight: str | None
    threshold: float | None
    # The files' names without their folders, if they came from files.
    model_name: str | None = None
    table_name: str | None = None
    # Asks the model's library for each row's score, if it has one.
    scores: Callable[[], NDArray[Any] | None] = lambda: None
    # The same load under other options.
    again: Callable[[Options], "Dataset"] = _not_loaded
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
        return self.table.original is not None

    def inputs(self, batches: Iterable[Batch] | None = None) -> Columns:
        """Reads the model's inputs again, since binding keeps only cells. By default, all rows."""
        sources = self.sources
        batches = batches or self.table.batches(list({each.column for each in sources.values()}))
        parts = [self._inputs_of(batch) for batch in batches]
        return {name: np.concatenate([part[name] for part in parts]) for name in sources}

    def _inputs_of(self, batch: Batch) -> Columns:
        columns: Columns = {}
        rows = slice(batch.start, batch.start + batch.size)
        for variable, cells in zip(self.problem.model.variables, self.problem.cells, strict=True):
            # A dummy made from a raw column has no column of its own.
            for cell, name in enumerate(getattr(variable, "indicators", ())):
                if name is not None and self.sources[name].level is not None:
                    columns[name] = 1.0 * (cells[rows] == cell)
        for variable in (each for each in self.reading.model.variables if each.name not in columns):
            column = self.sources[variable.name].column
            if isinstance(variable, Numeric):
                columns[variable.name] = batch.numbers(column)
            else:
                coded = batch.coded(column)
                values = as_categories(variable, coded.values, self.table.spelling)
                columns[variable.name] = np.array(values, object).take(coded.codes)
        return columns

"""A table, read a batch of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.variables import Value
from fairverify._tables.values import Spelling


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as its distinct values and each row's index among them. None is an empty cell."""

    codes: Ints
    values: Sequence[Value | None]


class Batch(ABC):
    """Consecutive rows of a table."""

    def __init__(self, table: "Table", start: int, size: int) -> None:
        self.table, self.start, self.size = table, start, size

    @abstractmethod
    def coded(self, column: str) -> Coded:
        """The column as it is written, listing only values that occur."""

    def numbers(self, column: str) -> Floats:
        """The column as floats, with NaN for missing, or an error that names the first misfit."""
        coded = self.coded(column)
        numbers = [self.table.spelling.number(value) for value in coded.values]
        if None in numbers:
            row = int(np.argmax(np.array([number is None for number in numbers])[coded.codes]))
            raise InputError(
                f"{self.table.place(self.start + row)}: column {column!r} holds "
                f"{coded.values[coded.codes[row]]!r}, where a number is needed. "
                "Correct it, or leave the cell empty if it is missing."
            )
        return np.array(numbers, np.float64)[coded.codes]


class Table(ABC):
    """Named columns and at least one row. It can be read any number of times."""

    # For messages and reports: a file's name, or "the table".
    name: str
    columns: tuple[str, ...]
    spelling: Spelling = Spelling()
    float32_columns: frozenset[str] = frozenset()
    # What reading skipped or assumed. Complete once the batches have been read.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def head(self) -> Batch:
        """The first batch with every column, read once. It is all of a table of ordinary size."""

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Every row in order, in batches that hold at least these columns."""

    @abstractmethod
    def sha256(self) -> str:
        """A digest of the file's bytes, or of a frame's names and values."""

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"Row {row + 1:,} of {self.name}"

"""A table, read a batch of rows at a time."""

import hashlib
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.describe import value_text
from fairverify._ir.variables import Value
from fairverify._limits import MAX_COLUMNS
from fairverify._sources.source import Source
from fairverify._sources.tables.file import TableFile
from fairverify._sources.tables.values import excerpt

# Rows in one batch of a frame or a Parquet file.
BATCH_ROWS = 1 << 17


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as its distinct values and each row's index among them. None is an empty cell."""

    codes: Ints
    values: Sequence[Value | None]

    def cells(self) -> NDArray[np.object_]:
        return np.array(self.values, object)[self.codes]


class Batch(ABC):
    """Consecutive rows of a table."""

    def __init__(self, table: "Table", start: int, size: int) -> None:
        self.table, self.start, self.size = table, start, size

    @abstractmethod
    def coded(self, column: str) -> Coded:
        """The column as it is written, listing only values that occur."""

    @abstractmethod
    def stored(self, column: str) -> Any:
        """The column in the array or the polars series that holds it."""

    def numbers(self, column: str) -> Floats:
        """The column as floats, with NaN for missing, or an error that names the first misfit."""
        return self.decoded(column, self.coded(column), np.arange(self.size))

    def decoded(self, column: str, coded: Coded, rows: Ints) -> Floats:
        """The numbers in some rows of a column, converted one distinct value at a time."""
        spelling = self.table.spelling
        numbers = [spelling.number(value) for value in coded.values]
        if None in numbers and column in self.table.stand_ins:
            numbers = [self.table.stand_ins[column] if n is None else n for n in numbers]
            self.table.note(f"Column {column!r} holds text, which is ignored as no tree tests it.")
        if None in numbers:
            misfit = int(np.argmax(np.array([number is None for number in numbers])[coded.codes]))
            value = coded.values[coded.codes[misfit]]
            raise InputError(
                f"{self.table.place(self.start + int(rows[misfit]))}: column {column!r} holds "
                f"{excerpt(value)}, {spelling.objection(value)}"
            )
        self.note_conversions(column, coded.values)
        return np.array(numbers, np.float64)[coded.codes]

    def note_conversions(self, column: str, values: Sequence[Value | None]) -> None:
        for value in values:
            if remark := self.table.spelling.remark(value):
                self.table.note(f"In column {column!r}, {remark}.")


class Table(Source, ABC):
    """Named columns and at least one row. It can be read any number of times."""

    file: TableFile | None = None
    # The columns that had no name, such as a saved index. They are named as pandas names them.
    unnamed: frozenset[str] = frozenset()
    # For each name that was written more than once, what its later columns are called.
    repeats: Mapping[str, Sequence[str]] = MappingProxyType({})
    # Texts that the user declared to mean missing. Batches hold empty cells in their place.
    markers: Sequence[str] = ()
    # The distinct pandas indexes of the table's parts, each under the name of its first owner.
    indexes: Mapping[str, Any] = MappingProxyType({})
    # What reading skipped or assumed. Complete once the batches have been read.
    notes: tuple[str, ...] = ()

    @abstractmethod
    def head(self) -> Batch:
        """The first batch with every column, read once. It is all of a table of ordinary size."""

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Every row in order, in batches that hold at least these columns."""

    def sha256(self) -> str:
        """A digest of the file's bytes, or else of names and values, whichever library has them."""
        if self.file:
            return self.file.sha256()
        digests = {column: hashlib.sha256() for column in self.columns}
        for batch in self.batches(self.columns):
            for column, digest in digests.items():
                coded = batch.coded(column)
                of_value = np.frombuffer(b"".join(map(_value_digest, coded.values)), "V32")
                digest.update(of_value.take(coded.codes).tobytes())
        listed = [[column, digest.hexdigest()] for column, digest in digests.items()]
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"Row {row + 1:,} of {self.name}"

    def original(self, rows: int) -> object | None:
        """The first rows of the user's own frame or array, in its own type. None for a file."""
        return None

    @cached_property
    def array(self) -> Any:
        """The whole table, if it is one plain array or a sparse matrix."""
        first = self.original(0)
        is_array = isinstance(first, np.ndarray) and first.ndim == 2
        return self.original(sys.maxsize) if is_array or hasattr(first, "toarray") else None

    def head_values(self, column: str) -> Sequence[Value | None]:
        if column not in self._head_values:
            self._head_values[column] = self.head().coded(column).values
        return self._head_values[column]

    @cached_property
    def stand_ins(self) -> dict[str, float]:
        """For columns on which no decision depends, the number to read in place of any text."""
        return {}

    @cached_property
    def _head_values(self) -> dict[str, Sequence[Value | None]]:
        return {}

    def note(self, text: str) -> None:
        """Add a note, once however often the table is read."""
        if text not in self.notes:
            self.notes = (*self.notes, text)

    def _name_columns(self, written: Sequence[object]) -> None:
        if not written:
            raise InputError(
                f"There are no columns in {self.name}. Give a table with named columns."
            )
        if len(written) > MAX_COLUMNS:
            raise InputError(
                f"There are {len(written):,} columns in {self.name}, and the limit is "
                f"{MAX_COLUMNS:,}. Keep only the columns that the model and the options name."
            )
        names, later = unique_names(written)
        self.columns, self._position = tuple(names), {name: at for at, name in enumerate(names)}
        self.unnamed = frozenset(n for n in names if n.startswith(("Unnamed: ", "__index_level_")))
        self.repeats = {
            name: own for name, own in later.items() if own and name not in self.unnamed
        }

    def _with_repeats(self, wanted: Sequence[str]) -> list[str]:
        """These columns, and those that were written under the same names."""
        repeats = (repeat for name in wanted for repeat in self.repeats.get(name, ()))
        return list(dict.fromkeys([*wanted, *repeats]))

    def _checked(self, batch: Batch, wanted: Sequence[str]) -> Batch:
        """Stop a name from silently standing for the first of several columns that differ."""
        for name in filter(self.repeats.__contains__, wanted):
            repeats = self.repeats[name]
            if not set(repeats).isdisjoint(wanted):
                continue
            first, *others = (batch.coded(each).cells() for each in (name, *repeats))
            if (differs := np.any([first != other for other in others], axis=0)).any():
                raise InputError(
                    f"{batch.table.place(batch.start + int(differs.argmax()))}: the "
                    f"{len(repeats) + 1} columns named {name!r} differ. "
                    "Rename or remove all but one."
                )
        return batch


def unique_names(written: Iterable[object]) -> tuple[list[str], dict[str, list[str]]]:
    """Replaces empty and repeated names as pandas does, so that its models still match.

    Also gives what the later columns of each name are called.
    """
    texts, later, names = [*map(str, written)], dict[str, list[str]](), []
    taken = set(texts)
    for place, text in enumerate(texts):
        name = stem = text or f"Unnamed: {place}"
        if stem in later or (not text and stem in taken):
            repeats = later.setdefault(stem, [])
            free = (f"{stem}.{number}" for number in count(len(repeats) + 1))
            repeats.append(name := next(each for each in free if each not in taken))
        later.setdefault(stem, [])
        taken.add(name)
        names.append(name)
    return names, later


def no_rows(table_name: str) -> InputError:
    return InputError(f"There are no rows in {table_name}. Give a table with at least one row.")


def _value_digest(value: Value | None) -> bytes:
    text = "" if value is None else f"'{value}" if isinstance(value, str) else value_text(value)
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()

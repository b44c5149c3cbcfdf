"""A table of any format, read a batch of rows at a time."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import MappingProxyType
from typing import Any

import numpy as np

from fairverify._clock import progress
from fairverify._errors import InputError
from fairverify._ir.arrays import Floats, Ints
from fairverify._ir.variables import Value, value_text
from fairverify._limits import MAX_COLUMNS
from fairverify._sources.names import Source
from fairverify._sources.tables.columns import Column, as_floats, encode, is_text, narrow_types
from fairverify._sources.tables.file import TableFile
from fairverify._sources.tables.values import AMBIGUOUS, EXACT_WHOLE, excerpt, text_floats

# Rows in one batch of a frame or a Parquet file.
BATCH_ROWS = 1 << 17
_FEW_VALUES = 100
# One pass over all rows, in batches, of the columns at some positions.
Reader = Callable[[list[int]], Iterable[Sequence[Column]]]


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as its distinct values and each row's index among them. None is an empty cell."""

    codes: Ints
    values: Sequence[Value | None]


@dataclass(eq=False)
class Batch:
    """Consecutive rows of a table, as one array for each column."""

    table: "Table"
    start: int
    size: int
    columns: dict[str, Column]

    def stored(self, column: str) -> Column:
        """The column in the array or the polars series that holds it."""
        return self.columns[column]

    def coded(self, column: str) -> Coded:
        """The column as it is written, listing only values that occur."""
        stored, spelling = self.stored(column), self.table.spelling
        coded = Coded(*encode(stored, column))
        may_be_ambiguous = not spelling.decimal and is_text(stored)
        if may_be_ambiguous and stored.str.contains(AMBIGUOUS).any():
            others = (value for value in coded.values if not spelling.is_ambiguous(value))
            if None not in map(spelling.number, others):
                # This stops at the first ambiguous number, which would else pass for text.
                self.numbers(column)
        return coded

    def numbers(self, column: str) -> Floats:
        """The column as floats, with NaN for missing, or an error that names the first misfit."""
        stored = self.stored(column)
        floats = self._parsed(column) if is_text(stored) else as_floats(stored)
        if floats is None:
            return self._one_by_one(column, np.arange(self.size))
        may_be_rounded = "float" not in str(stored.dtype).lower()
        if may_be_rounded and max(np.fmax.reduce(floats), -np.fmin.reduce(floats)) >= EXACT_WHOLE:
            # A few of them are enough for the note.
            self._one_by_one(column, np.flatnonzero(np.abs(floats) >= EXACT_WHOLE)[:_FEW_VALUES])
        return floats

    def _parsed(self, column: str) -> Floats:
        """Lets polars read the texts that it can, and then looks at those that are left."""
        texts, decimal = self.stored(column), self.table.spelling.decimal
        floats = text_floats(texts, decimal)
        rows = np.flatnonzero(np.isnan(floats))
        if len(rows) == texts.null_count():
            return floats
        floats = floats.copy()
        if len(rows) - texts.null_count() > _FEW_VALUES:
            floats[rows] = text_floats(texts[rows], decimal, dressed=True)
            is_read = ~np.isnan(floats[rows])
            # The first few of those are read again, for the notes.
            rows = rows[~is_read | (is_read.cumsum() <= _FEW_VALUES)]
        floats[rows] = self._one_by_one(column, rows)
        return floats

    def _one_by_one(self, column: str, rows: Ints) -> Floats:
        """Converts each distinct value of some rows, and notes what the user should know of it."""
        table, spelling = self.table, self.table.spelling
        codes, values = encode(self.stored(column)[rows], column)
        numbers = [spelling.number(value) for value in values]
        if None in numbers and column in table.stand_ins:
            numbers = [table.stand_ins[column] if n is None else n for n in numbers]
            table.note(f"Column {column!r} holds text, which is ignored as no tree tests it.")
        if None in numbers:
            misfit = int(np.argmax(np.array([number is None for number in numbers])[codes]))
            value = values[codes[misfit]]
            raise InputError(
                f"{table.place(self.start + int(rows[misfit]))}: column {column!r} holds "
                f"{excerpt(value)}, {spelling.objection(value)}"
            )
        for remark in filter(None, map(spelling.remark, values)):
            table.note(f"In column {column!r}, {remark}.")
        return np.array(numbers, np.float64)[codes]


class Table(Source):
    """Named columns and at least one row. It can be read any number of times."""

    file: TableFile | None = None
    # The user's own frame, array or mapping. None for a file.
    original: Any = None
    # The columns that had no name, such as a saved index. They are named as pandas names them.
    unnamed: frozenset[str] = frozenset()
    # For each name that was written more than once, what its later columns are called.
    _repeats: Mapping[str, Sequence[str]] = MappingProxyType({})
    _read: Reader | None = None

    def __init__(
        self,
        names: Sequence[object],
        first: Sequence[Column],
        read: Reader | None = None,
        file: TableFile | None = None,
    ) -> None:
        """`first` is the first batch. Without `read`, that is all of the table."""
        if file:
            self.name, self.file = file.name, file
        self._read = read
        check_width(names, self.name)
        if not first or not len(first[0]):
            raise no_rows(self.name)
        self.columns, self._repeats = unique_names(names)
        self.unnamed = frozenset(
            name for name in self.columns if name.startswith(("Unnamed: ", "__index_level_"))
        )
        self._head = Batch(self, 0, len(first[0]), dict(zip(self.columns, first, strict=True)))
        self.types = narrow_types(self._head.columns)

    def head(self) -> Batch:
        """The first batch with every column, read once. It is all of a table of ordinary size."""
        return self._head

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Every row in order, in batches that hold at least these columns."""
        if self._read is None:
            yield self._checked(self.head(), columns)
            return
        wanted = {*columns, *(later for name in columns for later in self._repeats.get(name, ()))}
        positions = [place for place, name in enumerate(self.columns) if name in wanted] or [0]
        names, start = [self.columns[place] for place in positions], 0
        with progress("Reading the table", None) as advance:
            for arrays in self._read(positions):
                batch = Batch(self, start, len(arrays[0]), dict(zip(names, arrays, strict=True)))
                yield self._checked(batch, columns)
                start += batch.size
                advance(start, f"{start:,} rows")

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

    @property
    def array(self) -> Any:
        """The whole table, if it is one plain array or a sparse matrix."""
        is_array = isinstance(self.original, np.ndarray) and self.original.ndim == 2
        return self.original if is_array or hasattr(self.original, "tocsr") else None

    def head_values(self, column: str) -> Sequence[Value | None]:
        if column not in self._head_values:
            self._head_values[column] = self.head().coded(column).values
        return self._head_values[column]

    @cached_property
    def _head_values(self) -> dict[str, Sequence[Value | None]]:
        return {}

    @cached_property
    def stand_ins(self) -> dict[str, float]:
        """For columns on which no decision depends, the number to read in place of any text."""
        return {}

    @cached_property
    def notes(self) -> list[str]:
        """What reading skipped or assumed. Complete once the batches have been read."""
        return []

    def note(self, *texts: str) -> None:
        """Adds notes, once however often the table is read."""
        self.notes.extend(text for text in texts if text not in self.notes)

    def _checked(self, batch: Batch, wanted: Sequence[str]) -> Batch:
        """Stops a name from silently standing for the first of several columns that differ."""
        for name, repeats in self._repeats.items():
            if name not in wanted or not set(repeats).isdisjoint(wanted):
                continue
            coded = map(batch.coded, (name, *repeats))
            first, *others = (np.array(column.values, object)[column.codes] for column in coded)
            if (differs := np.any([first != other for other in others], axis=0)).any():
                raise InputError(
                    f"{self.place(batch.start + int(differs.argmax()))}: the {len(repeats) + 1} "
                    f"columns named {name!r} differ. Rename or remove all but one."
                )
        return batch


def check_width(names: Sequence[object], table_name: str) -> None:
    if not names:
        raise InputError(f"There are no columns in {table_name}. Give a table with named columns.")
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"There are {len(names):,} columns in {table_name}, and the limit is "
            f"{MAX_COLUMNS:,}. Keep only the columns that the model and the options name."
        )


def unique_names(written: Iterable[object]) -> tuple[tuple[str, ...], dict[str, list[str]]]:
    """Replaces empty and repeated names as pandas does, so that its models still match.

    Also gives what the later columns of each repeated name are called.
    """
    texts, names, later = [*map(str, written)], dict[str, None](), dict[str, list[str]]()
    taken = set(texts)
    for place, text in enumerate(texts):
        name = stem = text or f"Unnamed: {place}"
        if stem in names or (not text and stem in taken):
            repeats = later.setdefault(stem, [])
            numbered = (f"{stem}.{number}" for number in count(len(repeats) + 1))
            name = next(free for free in numbered if free not in taken)
            repeats.append(name)
        taken.add(name)
        names[name] = None
    return tuple(names), {name: later[name] for name in later if not name.startswith("Unnamed: ")}


def no_rows(table_name: str) -> InputError:
    return InputError(f"There are no rows in {table_name}. Give a table with at least one row.")


def _value_digest(value: Value | None) -> bytes:
    text = "" if value is None else value_text(value)
    text = f"'{value}" if isinstance(value, str) else text
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()

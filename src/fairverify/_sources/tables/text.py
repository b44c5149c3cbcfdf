"""CSV, TSV and their like, streamed."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np

from fairverify._errors import InputError
from fairverify._ir.arrays import Ints
from fairverify._progress import progress
from fairverify._sources.tables.columns import ColumnBatch
from fairverify._sources.tables.file import TableFile, utf8_blocks
from fairverify._sources.tables.layout import TextOptions, find_layout
from fairverify._sources.tables.records import MAX_ROW_BYTES, RecordReader, Records
from fairverify._sources.tables.table import Batch, Coded, Table, no_rows
from fairverify._sources.tables.values import AMBIGUOUS, Spelling, decimal_mark

BLOCK_BYTES = 1 << 24
# The least text in which to look for the header.
_TOP_BYTES = 1 << 16


class TextTable(Table):
    """Every cell is text, until a column is asked for as numbers."""

    def __init__(self, source: TableFile, options: TextOptions) -> None:
        self.name, self._source, self._options = source.name, source, options
        self.file = source
        top, blocks = self._top(self.note)
        self._layout = layout = find_layout(top, self.name, options)
        self.notes += layout.notes
        self._name_columns(layout.names)
        # From each of these rows on, a row's line is its index plus the shift.
        self._shift_rows: list[int] = []
        self._shifts: list[int] = []
        self._rows_placed = 0

        reader = RecordReader(layout, self.name, range(len(self.columns)), options.markers)
        first = next(reader.read(chain([top[layout.offset :]], blocks)), None)
        if first is None:
            raise no_rows(self.name)
        # With commas between fields, only a quoted number can hold one.
        may_vary = layout.separator != "," or b'"' in top[layout.offset :]
        decimal = options.decimal or (
            decimal_mark(first.columns, layout.separator) if may_vary else "."
        )
        if decimal == "," and not options.decimal:
            self.note(f"Numbers in {self.name} were read with a decimal comma.")
        self.spelling = Spelling(untyped=True, decimal=decimal, padded=layout.padded)
        self._head, self._is_small = self._batch(0, self.columns, first), first.is_last
        if self._is_small:
            self.notes += tuple(reader.notes)

    def head(self) -> Batch:
        return self._head

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self._is_small:
            yield self._checked(self._head, columns)
            return
        wanted = sorted({self._position[name] for name in self._with_repeats(columns)})
        names = [self.columns[at] for at in wanted]
        reader = RecordReader(self._layout, self.name, wanted, self._options.markers)
        # Kept apart until the end, so that the order of notes does not depend on threads.
        notes: list[str] = []
        top, blocks = self._top(notes.append)
        start = 0
        with progress("Reading the table", self._source.size) as advance:
            for records in _ahead(reader.read(chain([top[self._layout.offset :]], blocks))):
                yield self._checked(self._batch(start, names, records), columns)
                start += len(records.lines)
                advance(self._source.position, f"{start:,} rows")
        for note in notes + reader.notes:
            self.note(note)

    def place(self, row: int) -> str:
        if row >= self._rows_placed:
            return super().place(row)
        return self._place_of_line(row + self._shifts[bisect_right(self._shift_rows, row) - 1])

    def _place_of_line(self, line: int) -> str:
        return f"Line {line:,} of {self.name}"

    def _top(self, note: Callable[[str], None]) -> tuple[bytes, Iterator[bytes]]:
        """The start of the text, and the rest."""
        raw = self._source.blocks(BLOCK_BYTES)
        blocks = utf8_blocks(raw, self._options.encoding, self.name, note)
        top = b""
        for block in blocks:
            top += block
            if len(top) >= min(_TOP_BYTES, BLOCK_BYTES) and (b"\n" in top or b"\r" in top):
                break
            if len(top) > MAX_ROW_BYTES:
                raise InputError(
                    f"The first line of {self.name} is longer than {MAX_ROW_BYTES >> 20} MB, which "
                    "is the limit. Give a table with one row per line."
                )
        return top, blocks

    def _batch(self, start: int, names: Sequence[str], records: Records) -> Batch:
        if start == self._rows_placed:
            self._remember_lines(records.lines)
        columns = dict(zip(names, records.columns, strict=True))
        return _TextBatch(self, start, len(records.lines), columns)

    def _remember_lines(self, lines: Ints) -> None:
        shifts = lines - np.arange(len(lines)) - self._rows_placed
        changes = np.flatnonzero(np.diff(shifts, prepend=-1))
        self._shift_rows += (changes + self._rows_placed).tolist()
        self._shifts += shifts[changes].tolist()
        self._rows_placed += len(lines)


def _ahead(records: Iterator[Records]) -> Iterator[Records]:
    """Parse the next block while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(records, None))
        while (current := coming.result()) is not None:
            coming = pool.submit(lambda: next(records, None))
            yield current


class _TextBatch(ColumnBatch):
    def coded(self, column: str) -> Coded:
        coded = super().coded(column)
        spelling = self.table.spelling
        if not spelling.decimal and self.columns[column].str.contains(AMBIGUOUS).any():
            numeric = (
                spelling.is_ambiguous(value) or spelling.number(value) is not None
                for value in coded.values
            )
            if all(numeric):
                # This stops at the first ambiguous number, which would else pass for text.
                self.numbers(column)
        return coded

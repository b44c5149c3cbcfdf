"""CSV, TSV and their like, streamed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import polars as pl

from fairverify._errors import InputError
from fairverify._options.shared import TableReading
from fairverify._sources.tables.file import TableFile
from fairverify._sources.tables.layout import TextLayout
from fairverify._sources.tables.records import RecordReader, Records
from fairverify._sources.tables.table import Table, no_rows
from fairverify._sources.tables.values import Spelling, decimal_mark


class TextTable(Table):
    """Every cell is text, until a column is asked for as numbers."""

    def __init__(self, file: TableFile, options: TableReading, expected: Sequence[str]) -> None:
        if options.decimal not in (None, ".", ","):
            raise InputError(f"{options.decimal!r} cannot be the decimal mark. Give . or , for it.")
        self._text, self._options = file, options
        notes: list[str] = []
        blocks = file.text(options.encoding, notes)
        top = next(blocks, b"")
        self._layout = layout = TextLayout(top, file.name, options, expected)
        reader = RecordReader(layout, file.name, range(len(layout.names)), options.na)
        first = next(reader.read(chain([top], blocks)), None)
        if first is None:
            raise no_rows(file.name)
        super().__init__(layout.names, first.columns, None if first.is_last else self._pass, file)
        self._first_lines = first.lines
        self.note(*notes, *layout.notes)
        # With commas between fields, only a quoted number can hold one.
        may_vary = layout.separator != "," or b'"' in top[layout.offset :]
        decimal = options.decimal or (
            decimal_mark(first.columns, layout.separator) if may_vary else "."
        )
        if decimal == "," and not options.decimal:
            self.note(f"Numbers in {self.name} were read with a decimal comma.")
        self.spelling = Spelling(untyped=True, decimal=decimal, padded=layout.padded)
        if first.is_last:
            self.note(*reader.notes)

    def place(self, row: int) -> str:
        if row < len(self._first_lines):
            return self._place_of_line(int(self._first_lines[row]))
        # Only a message needs a row's line, so it is looked for again and not remembered.
        for records in self._records([0], []):
            if row < len(records.lines):
                break
            row -= len(records.lines)
        return self._place_of_line(int(records.lines[row]))

    def _place_of_line(self, line: int) -> str:
        return f"Line {line:,} of {self.name}"

    def _records(self, positions: list[int], notes: list[str]) -> Iterator[Records]:
        reader = RecordReader(self._layout, self.name, positions, self._options.na)
        yield from reader.read(self._text.text(self._options.encoding, notes))
        notes += reader.notes

    def _pass(self, positions: list[int]) -> Iterator[list[pl.Series]]:
        """Parses the next block while the caller works on this one."""
        # Kept apart until the end, so that the order of notes does not depend on threads.
        notes: list[str] = []
        records = self._records(positions, notes)
        with ThreadPoolExecutor(1) as pool:
            coming = pool.submit(lambda: next(records, None))
            while (current := coming.result()) is not None:
                coming = pool.submit(lambda: next(records, None))
                yield current.columns
        self.note(*notes)

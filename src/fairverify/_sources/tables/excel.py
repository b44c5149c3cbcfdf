"""One sheet of a workbook, read as the text table that it shows."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from fairverify._errors import InputError, listing, suggestion
from fairverify._options.shared import TableReading
from fairverify._sources.tables.file import TableFile, optional_reader
from fairverify._sources.tables.layout import SAMPLE_LINES, hits_among
from fairverify._sources.tables.table import no_rows
from fairverify._sources.tables.text import TextTable
from fairverify._sources.tables.values import EXACT_WHOLE

MAX_WORKBOOK_BYTES = 1 << 32
# A sheet is held as one full rectangle, and the process aborts if that does not fit in memory.
MAX_SHEET_CELLS = 200_000_000
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')


class SheetTable(TextTable):
    """Titles, empty rows and totals are the same in a sheet as in a CSV file saved from it."""

    def __init__(self, file: TableFile, options: TableReading, expected: Sequence[str]) -> None:
        with optional_reader("python_calamine", "excel", file.name) as calamine:
            if file.start.startswith(b"PK"):
                self._check_archive(file)
            with file.open() as content:
                book = calamine.load_workbook(content)
            if options.sheet is not None or len(book.sheet_names) == 1:
                sheet = _named_sheet(book.sheet_names, options.sheet, file.name)
            else:
                sheet = self._only_table(book, file.name, expected)
            cells = book.get_sheet_by_name(sheet, load_merged_cells=True)
            rows = cells.to_python(skip_empty_area=False)
            _unmerge(rows, cells.merged_cell_ranges)
        lines = [*map(_line, rows)]
        # A cell can hold line breaks, so rows and lines are not numbered alike.
        self._last_lines = np.cumsum([len(line.splitlines()) for line in lines])
        text = TableFile(f"sheet {sheet!r} of {file.name}", b"".join(lines))
        super().__init__(text, replace(options, separator=",", encoding="utf-8"), expected)
        self.file = file

    def _place_of_line(self, line: int) -> str:
        return f"Row {np.searchsorted(self._last_lines, line) + 1:,} of {self.name}"

    def _only_table(self, book: Any, name: str, expected: Sequence[str]) -> str:
        """The one visible sheet with rows, or the only one that has any of the expected columns."""
        tops = {}
        for sheet in book.sheets_metadata:
            cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            rows = cells.to_python(nrows=SAMPLE_LINES)
            if rows[1:] and sheet.visible == type(sheet.visible).Visible:
                tops[sheet.name] = [str(cell) for row in rows for cell in row]
        fitting = [sheet for sheet in tops if hits_among(tops[sheet], expected)] or [*tops]
        if not fitting:
            raise no_rows(name)
        if len(fitting) > 1:
            raise InputError(f"{name} has the sheets {listing(fitting)}. Choose one with --sheet.")
        self.note(f"Sheet {fitting[0]!r} of {name} was read, as no other fits (see --sheet).")
        return str(fitting[0])

    def _check_archive(self, file: TableFile) -> None:
        """Refuses a huge workbook. Reading each member to its end also verifies the checksums."""
        name = file.name
        with file.open() as content, zipfile.ZipFile(content) as archive:
            if not any(member.startswith("xl/") for member in archive.namelist()):
                raise InputError(
                    f"{name} is a zip archive, but no Excel workbook. Unpack it and give the "
                    "table. Save OpenDocument, whose merged cells cannot be read, as xlsx."
                )
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(
                    f"The workbook {name} unpacks to more than {MAX_WORKBOOK_BYTES >> 30} GB, "
                    "which is the limit. Save the sheet as CSV."
                )
            for member in archive.infolist():
                with archive.open(member) as part:
                    self._check_member(part, name, is_sheet="worksheets/" in member.filename)

    def _check_member(self, part: Any, name: str, *, is_sheet: bool) -> None:
        rows = columns = 0
        while block := part.read(1 << 24):
            if is_sheet and (cells := _FILLED_CELL.findall(block)):
                rows = max(rows, int(cells[-1][1]))
                columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
                if b' t="e"' in block:
                    self.note(f"Cells of {name} with errors such as #N/A were read as missing.")
        if rows * columns > MAX_SHEET_CELLS:
            raise InputError(
                f"A sheet of {name} spans {rows:,} rows and {columns:,} columns, and the limit is "
                f"{MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table."
            )


def _named_sheet(sheets: Sequence[str], wanted: str | int | None, name: str) -> str:
    """Goes by name, or else by a number from 1."""
    if wanted in sheets:
        return str(wanted)
    for number, sheet in enumerate(sheets, 1):
        if wanted in (number, str(number), None):
            return sheet
    raise InputError(f"{name} has no sheet {wanted!r}. {suggestion(str(wanted), sheets)}")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _unmerge(rows: list[list[Any]], ranges: Sequence[tuple[Sequence[int], Sequence[int]]]) -> None:
    """Gives each cell of a merged range the value that the sheet stores only in its first."""
    filled = [(a, b) for a, b in ranges if a[0] < len(rows) and a[1] < len(rows[0])]
    for (top, left), (bottom, _) in filled:
        for row in rows[top : bottom + 1]:
            row[left] = rows[top][left]
    counts = cache(lambda column: Counter(row[column] for row in rows))
    for (top, left), (bottom, right) in filled:
        for row in rows[top : bottom + 1]:
            # Titles, headings and totals span columns too, but stand alone or occur only once.
            if counts(left)[row[left]] > 1 and row.count("") < len(row) - 1:
                row[left : right + 1] = [row[left]] * len(row[left : right + 1])


def _line(row: Sequence[Any]) -> bytes:
    """A row as CSV. A sheet holds every number as a float, and shows whole ones with no point."""
    line = io.StringIO()
    csv.writer(line).writerow(
        int(cell) if type(cell) is float and cell % 1 == 0 and abs(cell) < EXACT_WHOLE else cell
        for cell in row
    )
    return line.getvalue().encode()

"""One sheet of a workbook, read as the text table that it shows."""

import csv
import io
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fairverify._errors import InputError, listing, suggestion
from fairverify._sources.tables.file import TableFile, damaged, optional_reader
from fairverify._sources.tables.layout import TextOptions, hits_among
from fairverify._sources.tables.table import no_rows
from fairverify._sources.tables.text import TextTable
from fairverify._sources.tables.values import EXACT_WHOLE

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_TOP_ROWS = 120
MAX_WORKBOOK_BYTES = 1 << 32
# A sheet is held as one full rectangle, and the process aborts if that does not fit in memory.
MAX_SHEET_CELLS = 200_000_000
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>]*(?<!/)>')
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError)


class SheetTable(TextTable):
    """Titles, empty rows and totals are the same in a sheet as in a CSV file saved from it."""

    def __init__(self, source: TableFile, sheet: str | int | None, options: TextOptions) -> None:
        self._workbook = source
        if source.start.startswith(b"PK") and check_archive(source):
            self.note(f"Cells of {source.name} with errors such as #N/A were read as missing.")
        name, rows = self._load(sheet, options.expected)
        if not rows:
            raise no_rows(name)
        lines = [*map(_line, rows)]
        # A cell can hold line breaks, so rows and lines are not numbered alike.
        self._last_lines = np.cumsum([len(line.splitlines()) for line in lines])
        text = TableFile(name, b"".join(lines))
        super().__init__(text, replace(options, separator=",", encoding="utf-8"))
        self.file = source

    def _place_of_line(self, line: int) -> str:
        return f"Row {np.searchsorted(self._last_lines, line) + 1:,} of {self.name}"

    def _load(self, sheet: str | int | None, expected: Sequence[str]) -> tuple[str, list[Any]]:
        name = self._workbook.name
        with optional_reader("python_calamine", "excel", name) as calamine:
            with self._workbook.open() as file:
                book = calamine.load_workbook(file)
            chosen = self._only_table(book, expected) if sheet is None else self._named(book, sheet)
            cells = book.get_sheet_by_name(chosen, load_merged_cells=True)
            rows = cells.to_python(skip_empty_area=False)
            _unmerge(rows, cells.merged_cell_ranges)
        return f"sheet {chosen!r} of {name}", rows

    def _named(self, book: "CalamineWorkbook", sheet: str | int) -> str:
        names = book.sheet_names
        if sheet in names:
            return str(sheet)
        if str(sheet) in map(str, range(1, len(names) + 1)):
            return names[int(sheet) - 1]
        raise InputError(
            f"{self._workbook.name} has no sheet {sheet!r}. {suggestion(str(sheet), names)}"
        )

    def _only_table(self, book: "CalamineWorkbook", expected: Sequence[str]) -> str:
        """The one visible sheet with rows, or the only one that has any of the expected columns."""
        file = self._workbook.name
        if len(book.sheet_names) == 1:
            return book.sheet_names[0]
        tops = {}
        for sheet in book.sheets_metadata:
            cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            rows = cells.to_python(nrows=_TOP_ROWS)
            if rows[1:] and sheet.visible == type(sheet.visible).Visible:
                tops[sheet.name] = [str(cell) for row in rows for cell in row]
        fitting = [name for name in tops if hits_among(tops[name], expected)] or list(tops)
        if not fitting:
            raise no_rows(file)
        if len(fitting) > 1:
            raise InputError(f"{file} has the sheets {listing(fitting)}. Choose one with --sheet.")
        self.note(f"Sheet {fitting[0]!r} of {file} was read, as no other fits (see --sheet).")
        return fitting[0]


def _unmerge(rows: list[list[Any]], ranges: Sequence[tuple[Sequence[int], Sequence[int]]]) -> None:
    """Give each cell of a merged range the value that the sheet stores only in its first."""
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


def check_archive(source: TableFile) -> bool:
    """Refuse a damaged or huge workbook. Return whether any cell holds an error such as #N/A."""
    try:
        with source.open() as file, zipfile.ZipFile(file) as archive:
            _check_members(archive, source.name)
            return sum(_read_member(archive, part, source.name) for part in archive.infolist()) > 0
    except InputError:
        raise
    except (*_ZIP_ERRORS, ValueError) as error:
        raise damaged(source.name, error) from error


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> bool:
    """Reading to the end verifies the member's checksum."""
    has_errors, rows, columns = False, 0, 0
    with archive.open(member) as part:
        while block := part.read(1 << 24):
            if "worksheets/" in member.filename and (cells := _FILLED_CELL.findall(block)):
                has_errors |= b' t="e"' in block
                rows = max(rows, int(cells[-1][1]))
                columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
    if rows * columns > MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet of {name} spans {rows:,} rows and {columns:,} columns, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table, or save it as CSV."
        )
    return has_errors


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))


def _check_members(archive: zipfile.ZipFile, name: str) -> None:
    if "content.xml" in archive.namelist():
        raise InputError(f"The merged cells of OpenDocument cannot be read. Save {name} as xlsx.")
    if not any(part.startswith("xl/") for part in archive.namelist()):
        raise InputError(f"{name} is a zip archive, not a workbook. Unpack it, and give the table.")
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"The workbook {name} unpacks to more than {MAX_WORKBOOK_BYTES >> 30} GB, which is the "
            "limit. Save the sheet as CSV."
        )

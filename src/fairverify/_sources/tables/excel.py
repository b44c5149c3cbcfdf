"""One sheet of a workbook, read as the text table that it shows."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fairverify._errors import InputError, listing, suggestion
from fairverify._sources.tables.file import TableFile, damaged
from fairverify._sources.tables.layout import TextOptions, hits_among
from fairverify._sources.tables.table import no_rows
from fairverify._sources.tables.text import TextTable

if TYPE_CHECKING:
    from fastexcel import ExcelReader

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
        name, cells = self._load(sheet, options.expected)
        if cells.is_empty():
            raise no_rows(name)
        breaks = pl.sum_horizontal(pl.all().str.count_matches(r"\r\n|\r|\n"))
        # A cell can hold line breaks, so rows and lines are not numbered alike.
        self._last_lines = np.cumsum(cells.select(breaks).to_series().to_numpy() + 1)
        text = cells.write_csv(include_header=False).encode()
        super().__init__(TableFile(name, text), replace(options, separator=",", encoding="utf-8"))

    def sha256(self) -> str:
        return self._workbook.sha256()

    def _place_of_line(self, line: int) -> str:
        return f"Row {np.searchsorted(self._last_lines, line) + 1:,} of {self.name}"

    def _load(self, sheet: str | int | None, expected: Sequence[str]) -> tuple[str, pl.DataFrame]:
        name = self._workbook.name
        try:
            import fastexcel
        except ImportError:
            raise InputError(
                f"Reading the workbook {name} needs the package fastexcel. "
                "Run: pip install 'fairverify[excel]', or save the sheet as CSV."
            ) from None
        try:
            with self._workbook.open() as file:
                book = fastexcel.read_excel(file.read())
            chosen = self._only_table(book, expected) if sheet is None else self._named(book, sheet)
            return f"sheet {chosen!r} of {name}", _cells(book, chosen)
        except BaseException as error:
            # Each Rust extension has a panic class of its own, which cannot be imported.
            if isinstance(error, fastexcel.FastExcelError) or "Panic" in type(error).__name__:
                raise damaged(name, error) from error
            raise

    def _named(self, book: "ExcelReader", sheet: str | int) -> str:
        names = book.sheet_names
        if sheet in names:
            return str(sheet)
        if str(sheet) in map(str, range(1, len(names) + 1)):
            return names[int(sheet) - 1]
        raise InputError(
            f"{self._workbook.name} has no sheet {sheet!r}. {suggestion(str(sheet), names)}"
        )

    def _only_table(self, book: "ExcelReader", expected: Sequence[str]) -> str:
        """The one visible sheet with rows, or the only one that has any of the expected columns."""
        file = self._workbook.name
        if len(book.sheet_names) == 1:
            return book.sheet_names[0]
        tops = {}
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, n_rows=_TOP_ROWS, dtypes="string")
            if sheet.height > 1 and sheet.visible == "visible":
                tops[name] = [cell for row in sheet.to_polars().rows() for cell in row if cell]
        fitting = [name for name in tops if hits_among(tops[name], expected)] or list(tops)
        if not fitting:
            raise no_rows(file)
        if len(fitting) > 1:
            raise InputError(f"{file} has the sheets {listing(fitting)}. Choose one with --sheet.")
        self.note(f"Sheet {fitting[0]!r} of {file} was read, as no other fits (see --sheet).")
        return fitting[0]


def _cells(book: "ExcelReader", sheet: str) -> pl.DataFrame:
    """Every cell as text. fastexcel's own text has nine decimals, so floats are read again."""
    texts = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    floats = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="float").to_polars()
    return pl.DataFrame(list(map(_exact_text, texts.get_columns(), floats.get_columns())))


def _exact_text(texts: pl.Series, floats: pl.Series) -> pl.Series:
    rounded = texts.cast(pl.Float64, strict=False) != floats
    is_truth = texts.is_in(["true", "false"]) & floats.is_not_null()
    exact = (
        pl.when(rounded & floats.is_finite())
        .then(floats.cast(pl.String))
        .when(is_truth)
        .then(texts.str.to_titlecase())
        .otherwise(texts)
    )
    return pl.select(exact.alias(texts.name)).to_series()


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
    if not any(part.startswith("xl/") or part == "content.xml" for part in archive.namelist()):
        raise InputError(f"{name} is a zip archive, not a workbook. Unpack it, and give the table.")
    if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"The workbook {name} unpacks to more than {MAX_WORKBOOK_BYTES >> 30} GB, which is the "
            "limit. Save the sheet as CSV."
        )

"""One sheet of a workbook, read as the text table that it shows."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fairverify._errors import InputError, listing, suggestion
from fairverify._tables.archive import check_archive
from fairverify._tables.names import no_rows
from fairverify._tables.source import Source, damaged
from fairverify._tables.text import TextOptions, TextTable

if TYPE_CHECKING:
    from fastexcel import ExcelReader


class SheetTable(TextTable):
    """Titles, empty rows and totals are the same in a sheet as in a CSV file saved from it."""

    def __init__(self, source: Source, sheet: str | int | None, options: TextOptions) -> None:
        self._workbook = source
        if source.start.startswith(b"PK") and check_archive(source):
            self.note(f"Cells of {source.name} with errors such as #N/A were read as missing.")
        name, cells = self._load(sheet)
        if cells.is_empty():
            raise no_rows(name)
        breaks = pl.sum_horizontal(pl.all().str.count_matches(r"\r\n|\r|\n"))
        # A cell can hold line breaks, so rows and lines are not numbered alike.
        self._last_lines = np.cumsum(cells.select(breaks).to_series().to_numpy() + 1)
        text = cells.write_csv(include_header=False).encode()
        super().__init__(Source(name, text), replace(options, separator=",", encoding="utf-8"))

    def sha256(self) -> str:
        return self._workbook.sha256()

    def _place_of_line(self, line: int) -> str:
        return f"Row {np.searchsorted(self._last_lines, line) + 1:,} of {self.name}"

    def _load(self, sheet: str | int | None) -> tuple[str, pl.DataFrame]:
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
            chosen = self._choose(book, sheet)
            return f"sheet {chosen!r} of {name}", _cells(book, chosen)
        except BaseException as error:
            # Each Rust extension has a panic class of its own, which cannot be imported.
            if isinstance(error, fastexcel.FastExcelError) or "Panic" in type(error).__name__:
                raise damaged(name, error) from error
            raise

    def _choose(self, book: "ExcelReader", sheet: str | int | None) -> str:
        names, file = book.sheet_names, self._workbook.name
        if sheet is not None:
            if sheet in names:
                return str(sheet)
            if str(sheet) in map(str, range(1, len(names) + 1)):
                return names[int(sheet) - 1]
            raise InputError(f"{file} has no sheet {sheet!r}. {suggestion(str(sheet), names)}")
        if len(names) == 1:
            return names[0]
        loaded = [book.load_sheet(name, header_row=None, dtypes="string") for name in names]
        filled = [sheet.name for sheet in loaded if sheet.height > 1 and sheet.visible == "visible"]
        if not filled:
            raise no_rows(file)
        if len(filled) > 1:
            raise InputError(f"{file} has the sheets {listing(filled)}. Choose one with --sheet.")
        self.note(f"Of the sheets in {file}, only {filled[0]!r} shows a table, and it was read.")
        return filled[0]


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

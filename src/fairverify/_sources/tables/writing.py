"""Writing tables as CSV."""

import csv
import re
from collections.abc import Iterable, Iterator

import pandas as pd

from fairverify._errors import listing
from fairverify._ir.variables import Value
from fairverify._sources.tables.values import Spelling, excerpt

# Some spreadsheets skip spaces first, and some take the full-width signs as well.
_FORMULA_START = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def csv_text(frame: pd.DataFrame, *, quote_text: bool = False) -> str:
    """The frame with every value as it is, so that it reads back the same."""
    # The writer quotes a carriage return only if its own line end has one.
    uses_returns = quote_text or any("\r" in text for _, text in _texts(frame))
    text: str = frame.to_csv(
        index=False,
        lineterminator="\r\n" if uses_returns else "\n",
        quoting=csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL,
    )
    return text


def spreadsheet_text(rows: Iterable[Iterable[Value | None]]) -> str:
    """A header and rows for people to open. Text that could start a formula gets a `'` first."""
    header, *body = ([_defused(cell) for cell in row] for row in rows)
    # Quoting all text also protects it where a spreadsheet splits on `;` or tabs.
    return csv_text(pd.DataFrame(body, columns=header, dtype=object), quote_text=True)


def formula_warning(frame: pd.DataFrame) -> str | None:
    """What a spreadsheet would make of the frame's `csv_text`, if that is anything but text."""
    formulas: dict[str, str] = {}
    for column, text in _texts(frame):
        if _FORMULA_START.match(text) and Spelling().number(text) is None:
            formulas.setdefault(column, text)
    if not formulas:
        return None
    return (
        f"A spreadsheet would run text such as {excerpt(next(iter(formulas.values())))} as a "
        f"formula, in {'columns' if len(formulas) > 1 else 'column'} {listing(formulas)}. It was "
        "written unchanged, for training. To view the file, import it with every column as text."
    )


def _texts(frame: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Each column's name and distinct texts, beside that name."""
    for name, series in frame.items():
        cells = [name, *(series.unique() if series.dtype.kind == "O" else ())]
        yield from ((str(name), cell) for cell in cells if isinstance(cell, str))


def _defused(cell: Value | None) -> Value | None:
    if not isinstance(cell, str):
        return cell
    text = cell.encode(errors="backslashreplace").decode()
    return f"'{text}" if _FORMULA_START.match(text) else text
